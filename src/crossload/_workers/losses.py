"""When a worker process dies or cannot work: whether another may take over, or what to raise."""

import signal

from .. import _os
from .._notices import announce
from .._processes import diagnosis, hazards
from .._processes.methods import Method
from .._processes.progress import WAITING, WORKING
from .._processes.worker_process import WorkerProcess
from .history import TaskHistory
from .policy import Policy
from .starter import ProcessStarter
from .worker import NeedsFreshProcess

_RETRIES = 3  # In a row, with no result in between.


class Loss:
    """Each judgement is the error with which the job fails, or None to replace the process."""

    def __init__(
        self,
        process: WorkerProcess,
        histories: dict[int, TaskHistory],
        policy: Policy,
        starter: ProcessStarter,
    ) -> None:
        """`histories`: those of the unfinished workers in `process`, by their numbers."""
        self._process, self._histories = process, histories
        self._policy, self._starter = policy, starter

    def whereabouts(self) -> tuple[str, str]:
        """Which worker had its turn, and what it was doing."""
        progress = self._process.progress_file.progress()
        index = progress.worker if progress.worker in self._histories else min(self._histories)
        who = f"{self._policy.noun} {index} (pid {self._process.child.pid})"
        if progress.activity != WORKING:
            return who, "waiting for work" if progress.activity == WAITING else "starting"
        task = self._histories[index].task(progress.task)
        return who, self._policy.describe(task, progress.sample)

    def judge_fork(self, why: NeedsFreshProcess) -> BaseException | None:
        """For a forked process that cannot do the job. If a fresh one may, all later ones are."""
        histories = self._histories.values()
        is_repeatable = all(history.can_start_over or not history.doubt() for history in histories)
        if self._starter.has_job_changed() or not is_repeatable:
            return diagnosis.cannot_be_forked(self._policy.noun, why)
        announce("refork", f"starting workers fresh rather than forking them, because {why}")
        self._starter.method, self._starter.has_given_up_fork = Method.FRESH, True
        return None

    def judge_death(self, code: int, *, had_started: bool) -> BaseException | None:
        process = self._process
        for history in self._histories.values():
            history.deaths += 1
        is_forked_and_terminated = not process.is_fresh and code == -signal.SIGTERM
        if is_forked_and_terminated and "numba" in hazards.running_libraries():
            return self.judge_fork(NeedsFreshProcess("numba's threads do not survive a fork"))
        who, doing = self.whereabouts()
        why_final = self._why_not_replaced(had_started) if diagnosis.was_killed(code) else ""
        if diagnosis.was_killed(code) and not why_final:
            announce(
                f"replaced {process.child.pid}",
                f"{who} {_os.describe_exit(code)} while {doing}; "
                "a new one repeats its share, side effects included",
            )
            return None
        stock = self._policy.stock_words(process.child.pid, code)
        stacks = process.progress_file.new_stacks()
        return diagnosis.death(who, code, doing, stacks, why_final, stock)

    def _why_not_replaced(self, had_started: bool) -> str:
        histories = self._histories.values()
        doubts = [history.doubt() for history in histories if had_started]
        if doubt := next(filter(None, doubts), "") or self._starter.doubt():
            return f"It was not replaced, as its batches might differ: {doubt}."
        if max(history.deaths for history in histories) > _RETRIES:
            return f"So were the {_RETRIES} before it."
        return ""
