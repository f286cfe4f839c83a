"""Posts what needs attention as JSON. The URL is a secret, so no message shows it."""

import html
import time
from typing import Any

import httpx

from ..errors import GpuacceptError
from ..language.text import first_lines, one_line
from ..lease.history import History
from .compliance import changes_in, claim_sentence, groups_of, headline

REMINDER_DAYS = 7
MOST_LINES = 20
PAUSES = (1, 4)  # seconds between tries


def message(history: History) -> dict[str, Any] | None:
    """What to post, or None when all is quiet. What lasts is told each time, so a lost message loses no breach."""
    lasting = [each for each in history.standings if each.state in ("breach", "unproven")]
    lasting = [each for each in lasting if each.track.case.guaranteed]
    drifting = groups_of(each for each in history.standings if each.newly_drifting)
    events = [(group.state, group.sentence) for group in (*groups_of(lasting), *drifting)]
    events.sort(key=lambda event: event[0] != "breach")
    news: list[tuple[str, str]] = [*events]
    news += [("recovered", each.subject) for each in groups_of(each for each in history.standings if each.recovered)]
    news += [(change.kind, change.sentence) for change in changes_in(history) if change.run is history.latest]
    newest, left_out = history.latest.folder.path.name, history.timeline.left_out  # a run's name begins with its time
    news += [("left out", why) for name, why in left_out.items() if name[0].isdigit() and name > newest]
    claims = [claim for claim in history.claims if claim.owed and not claim.lapsed]
    due = any(claim.last_day and (claim.last_day - history.today).days <= REMINDER_DAYS for claim in claims)
    if not (news or due):
        return None
    news += [("claim", claim_sentence(claim, history)) for claim in claims]
    state, tally = headline(history)
    lines = [f"{one_line(history.timeline.title)}: {tally}"]
    lines += first_lines([f"{kind}: {text}" for kind, text in news], MOST_LINES)
    return {
        # In Slack, <…> is a link or a mention.
        "text": html.escape("\n".join(lines), quote=False),
        "contract": history.timeline.title,
        "run": history.latest.folder.path.name,
        "state": state,
        "events": [{"kind": kind, "text": text} for kind, text in news],
        "claims": [
            {
                "clause": claim.clause,
                "month": claim.month,
                "hosts": claim.hosts,
                "shortfall": claim.worst.shortfall,
                "credit": claim.worst.credit,
                "amount": None if claim.amount is None else round(claim.amount, 2),
                "currency": claim.currency or None,
                "last_day": claim.last_day and claim.last_day.isoformat(),
            }
            for claim in claims
        ],
    }


def check_url(url: str) -> None:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise GpuacceptError("the webhook is not a URL; it begins https://")


def post(url: str, payload: dict[str, Any]) -> None:
    """A redirect is not followed, and the reply's body is never read."""
    for pause in (0, *PAUSES):
        time.sleep(pause)
        try:
            with httpx.stream("POST", url, json=payload, timeout=15) as reply:
                if reply.is_success:
                    return
                trouble = f"answered with status {reply.status_code}"
                if reply.status_code < 500 and reply.status_code != 429:
                    break
        except (httpx.HTTPError, UnicodeError) as error:
            trouble = f"could not be reached ({type(error).__name__})"
    raise GpuacceptError(f"the webhook at {httpx.URL(url).host} {trouble}; nothing was delivered")
