"""Messages to Slack, email and whatever else apprise reaches. None of this can fail a run."""

import logging

from runner.credentials import NOTIFY, listed, redact

log = logging.getLogger(__name__)
# A cloud's SDK gives the root logger a handler, which would print apprise's lines and addresses.
logging.getLogger("apprise").propagate = False


def is_on() -> bool:
    return bool(listed(NOTIFY))


def notify(title: str, body: str, *, good: bool = False) -> bool:
    """Whether every address took the message. An address is a secret, so warnings number them."""
    taken = True
    for number, address in enumerate(listed(NOTIFY), 1):
        if fault := _send(address, redact(f"spotswarm: {title}"), redact(body), good):
            log.warning("Address %d of %s %s.", number, NOTIFY, fault)
            taken = False
    return taken


def unreadable() -> list[int]:
    """The numbers of the addresses that apprise does not understand."""
    from apprise import Apprise

    return [n for n, address in enumerate(listed(NOTIFY), 1) if not Apprise().add(address)]


def _send(address: str, title: str, body: str, good: bool) -> str | None:
    try:
        from apprise import Apprise, NotifyFormat, NotifyType

        service = Apprise()
        if not service.add(address):
            return "is no URL that apprise knows"
        kind = NotifyType.SUCCESS if good else NotifyType.WARNING
        taken = service.notify(body, title, kind, body_format=NotifyFormat.TEXT)
    except Exception as error:  # a plugin may raise anything, and its text may hold the address
        return f"could not be notified ({type(error).__name__})"
    return None if taken else "did not take the notification"
