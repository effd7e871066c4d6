"""Parts of scripts that several tests share."""

LAZY = """
    os.environ["USE_HUB_KERNELS"] = "0"
    import torch, torch._lazy.ts_backend
    torch._lazy.ts_backend.init()
"""
SAVE_ENCODER = """
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertModel, PreTrainedTokenizerFast
    words = Tokenizer(models.WordLevel({w: i for i, w in enumerate("[PAD] good bad film".split())}, unk_token="film"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]").save_pretrained("encoder")
    sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
    BertModel(BertConfig(vocab_size=4, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes)).save_pretrained("encoder")
"""
