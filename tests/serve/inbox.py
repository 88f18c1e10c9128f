"""A webhook that takes Slack's JSON, and a real SMTP server, both on loopback."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.services.programs import free_port

TOKEN = "MarkerWebhookToken0123456789"


@dataclass
class Inbox:
    webhook_port: int = 0
    smtp_port: int = 0
    posts: list[dict] = field(default_factory=list)
    mails: list[email.message.EmailMessage] = field(default_factory=list)

    @property
    def addresses(self) -> str:
        """Apprise's Slack URL cannot name a host. Mattermost's can, and posts the same `text`."""
        return (
            f"mmost://127.0.0.1:{self.webhook_port}/{TOKEN} "
            f"mailto://127.0.0.1:{self.smtp_port}?from=runs@example.com&to=me@example.com"
        )

    @property
    def texts(self) -> list[str]:
        return [post["text"] for post in self.posts]

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@contextmanager
def receiving():
    inbox = Inbox(smtp_port=free_port())

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            inbox.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    smtp = Controller(inbox, "127.0.0.1", inbox.smtp_port, server_hostname="localhost")
    smtp.ready_timeout = 120
    with ThreadingHTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        inbox.webhook_port = webhook.server_address[1]
        threading.Thread(target=webhook.serve_forever, args=(0.05,), daemon=True).start()
        smtp.start()
        try:
            yield inbox
        finally:
            smtp.stop()
            webhook.shutdown()
