"""`replay --budget`: replays at several sensitivities, and says which to use."""

from contextlib import closing
from datetime import timedelta

from rich.console import Console

from oddwatch.connectors.errors import UserError
from oddwatch.daemon.alerts.terminal import plain
from oddwatch.daemon.cli.passes import opened, progress
from oddwatch.daemon.replay import budget
from oddwatch.daemon.replay.pool import PipelinePool
from oddwatch.daemon.replay.run import run
from oddwatch.daemon.settings.replay import ReplaySettings


def fit_budget(settings: ReplaySettings, daily: float, console: Console) -> tuple[float, list[str]]:
    """The sensitivity, and what to tell the user of it."""
    trials: dict[float, budget.Trial] = {}
    days = 0.0

    def gives(sensitivity: float) -> str:
        incidents, in_alert = trials[sensitivity]
        return f"{incidents / days:,.1f} incidents a day, and {in_alert:.1%} of the time in alert"

    def replay(sensitivity: float) -> budget.Trial:
        nonlocal days
        title = f"Sensitivity {sensitivity:g}"
        with opened(settings.model_copy(update={"sensitivity": sensitivity})) as (history, stack):
            if history.progress is None:
                raise UserError("--budget reads its input several times, so it needs a real file")
            pool = stack.enter_context(closing(PipelinePool(history.settings, history.feeds)))
            results = run(history, pool, [stack.enter_context(progress(console, history, title))])
        scored, days = results.keys.total("scored"), results.span / timedelta(days=1)
        if not (scored and days):
            raise UserError("--budget needs more history: no key has finished warming up")
        in_alert = results.keys.total("in_alert") / scored
        trials[sensitivity] = budget.Trial(len(results.incidents), in_alert)
        console.print(plain(f"{title} gives {gives(sensitivity)}.", "dim"))
        return trials[sensitivity]

    first = replay(settings.sensitivity)
    wanted = daily * days
    best = budget.search(replay, settings.sensitivity, first, wanted)
    advice = [f"Use --sensitivity {best:g}: here it gives {gives(best)}."]
    bound = f"{budget.MOST_IN_ALERT:.0%} of the time in alert"
    if trials[best].in_alert > budget.MOST_IN_ALERT:
        advice.append(f"No sensitivity that was tried kept within {bound}.")
    elif wanted < budget.FEWEST_TO_TRUST:
        advice.append(f"The budget is only {wanted:.2g} incidents in all. Replay a longer history.")
    elif not trials[best].fits(wanted):
        advice.append(
            f"No sensitivity that was tried came nearer to {daily:g} a day within {bound}."
        )
    return best, advice
