"""Draws a stream of JSON events as `output` asks, whether the job runs here or anywhere else."""

from typing import TYPE_CHECKING

from runner.console.output import INTERRUPTED, Output
from runner.events import TRIAL_EVENTS, Json
from runner.wording import marked

if TYPE_CHECKING:
    from runner.console.progress import ProgressTable


class View:
    """It can begin at any event. What is slow to import waits until an event needs it."""

    def __init__(self, out: Output) -> None:
        self._out = out
        self._table: ProgressTable | None = None
        self._results: dict[int, Json] = {}  # of a sweep, by each job's number
        self._printed = 0  # so many of those
        self._costs: dict[str | None, float] = {}

    def show(self, event: Json) -> None:
        out, kind = self._out, event["event"]
        if kind == "ended":
            out.ended_with = event["exit_code"]
        if out.mode == "events":
            out.print_event(event)
        elif out.mode == "silent":
            return
        elif kind in TRIAL_EVENTS:
            self._show_trial(event)
        elif kind == "cost":
            self._costs[event["launch"]] = event["usd"]
        elif kind == "planned":
            from runner.console.plan import plan_view

            out.print_note(plan_view(event))
        elif kind == "result":
            self._show_result(event)
        elif kind == "ended":
            self._show_end(event)
        elif kind == "warning" or (kind == "machine" and not event.get("earlier")):
            style = "red" if "exit_code" in event else "yellow" if kind == "warning" else None
            out.print_note(line_of(event) or "", style)
        elif kind == "log":
            self._show_log(event)

    def close(self) -> None:
        if self._table:
            self._table.close()
        self._table = None

    def _show_log(self, event: Json) -> None:
        if event["source"] == "spotswarm":
            if "ending" not in event:
                self._out.print_note(event["text"], event.get("style"))
        # The lines of a whole search's programs would bury its table. task=logs has them.
        elif event["source"] == "machine" or event.get("trials") == 1:
            self._out.print_note(line_of(event) or "", "dim")

    def _show_trial(self, event: Json) -> None:
        from runner.console.progress import ProgressTable

        if not self._table or self._table.search != (event["run_id"], event["member"]):
            self.close()
            self._table = ProgressTable(event, self._out)
        self._table.update(event, sum(self._costs.values()))

    def _show_result(self, event: Json) -> None:
        self.close()
        if event.get("count", 1) == 1:
            self._out.print_record(event["record"])
            if "summary" in event:
                from runner.console.results import show_result

                show_result(event, self._out)
            return
        # Records keep the order of the jobs, and each is printed as soon as that allows.
        self._results[event["number"]] = event
        while self._printed in self._results:
            self._out.print_record(self._results[self._printed]["record"])
            self._printed += 1
        if "summary" in event:
            self._out.print_note(f"{event['label']}: {event['record']['verdict_text']}")

    def _show_end(self, event: Json) -> None:
        self.close()
        for number in sorted(self._results):
            if number > self._printed:
                self._out.print_record(self._results[number]["record"])
        if event["state"] == "detached":
            for record in event["records"]:
                self._out.print_record(record)
            self._out.show(event["text"])
        elif event["state"] in ("interrupted", "cancelled") and event["exit_code"] == INTERRUPTED:
            self._out.print_record({key: event[key] for key in ("exit_code", "state", "error")})
        if event["report"] and any("summary" in each for each in self._results.values()):
            from runner.console.results import show_sweep

            results = [self._results[number] for number in sorted(self._results)]
            show_sweep(results, event["report"], self._out)


def line_of(event: Json) -> str | None:
    """An event as a log has it. Each line that is not our own is marked."""
    match event["event"]:
        case "log" if event["source"] != "spotswarm":
            return marked(event["text"], event.get("trial"))
        case "warning" if "origin" in event:
            return marked(f"Warning: {event['text']}")
        case "warning" if "exit_code" not in event:
            return f"Warning: {event['text']}"
        case "log" | "warning" | "machine":
            return str(event["text"])
        case "result" if "summary" in event:
            return f"{event['record']['verdict_text']} Its bundle is {event['record']['bundle']}"
        case "ended":
            return f"The job is {event['state']}, with exit code {event['exit_code']}."
        case "epoch" | "trial_ended":
            from runner.console.progress import trial_line

            return f"  {trial_line(event)}"
    return None
