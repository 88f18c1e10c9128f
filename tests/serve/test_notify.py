import time
from dataclasses import replace

from apprise.plugins.slack import NotifySlack

from runner.console.announce import announce_budget, announce_fallback, notify
from runner.credentials import NOTIFY
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, Submission
from tests.cloud.samples import a_launch, spend
from tests.drive import ONCE, TOY, spotswarm
from tests.serve.inbox import TOKEN
from tests.services.programs import free_port


def test_a_run_tells_its_verdict_and_cost_once(bars, inbox):
    result = spotswarm(*TOY, bars, *ONCE, "output=json").record
    spotswarm(*TOY, bars, *ONCE)

    (text,), (mail,) = inbox.texts, inbox.mails
    assert mail["Subject"] == "spotswarm: 1 finished, for $0.00"
    for body in (text, mail.get_body(("plain",)).get_content()):
        assert result["verdict_text"] in " ".join(body.split()) and result["run_id"] in body


def test_a_failure_is_told_and_its_text_stays_text(bars, inbox):
    assert spotswarm(*TOY, bars, *ONCE, "model.params.trouble=bug").code == 1
    (mail,) = inbox.mails
    assert mail["Subject"] == "spotswarm: failed"
    assert mail.get_content_type() == "text/plain" and "<the>" in mail.get_content()


def test_slack_gets_it_with_nothing_taken_for_a_mention(inbox, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", f"http://127.0.0.1:{inbox.webhook_port}")
    monkeypatch.setenv(NOTIFY, f"slack://T0000000A/B0000000A/{TOKEN}")
    notify("failed", "a bug in <!channel>")
    (attachment,) = inbox.posts[0]["attachments"]
    assert attachment["title"] == "spotswarm: failed" and "<!channel>" not in attachment["text"]


def test_addresses_that_fail_cost_neither_the_run_nor_the_other_messages(bars, inbox, monkeypatch):
    dead = f"mmost://127.0.0.1:{free_port()}/{TOKEN}"
    monkeypatch.setenv(NOTIFY, f"nonsense://{TOKEN} {dead} {inbox.addresses}")
    answer = spotswarm(*TOY, bars, *ONCE)
    assert answer.code == 0 and len(inbox.texts) == len(inbox.mails) == 1
    assert "Address 1" in answer.err and "Address 2" in answer.err and TOKEN not in answer.err


def test_only_a_move_from_spot_to_on_demand_is_a_fallback(inbox):
    launch = a_launch()
    spot = replace(launch.offers[0], spot=True)
    launch.offers = (spot, spot, replace(spot, spot=False))
    for offer in (1, 2):
        launch.submissions = [Submission(1, 0, 0.0, 1.0), Submission(2, offer, 0.0, 1.0)]
        announce_fallback(launch, Event(time.time(), "fallback", f"Renting offer {offer}."))
    (text,) = inbox.texts
    assert "fell back to on-demand" in text and "Renting offer 2." in text


def test_four_fifths_of_the_budget_is_told_once(inbox):
    spend(39.0, "done")
    Ledger().reserve(a_launch("swarm-0000000a", created=time.time()), 100, 0)
    announce_budget(50)
    assert not inbox.texts

    spend(1.0, "failed", run_id="r00000000001")
    announce_budget(50)
    announce_budget(50)
    (text,) = inbox.texts
    assert "80%" in text and "$40.00 of $50.00" in text
