"""One child process: whether it is forked or fresh, its repairs, its reuse and its death."""
