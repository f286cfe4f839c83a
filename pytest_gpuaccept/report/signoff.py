"""signoff.html: static and self-contained."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..evidence.files import write_whole
from ..run.assessment import Assessment
from ..run.record import Results
from ..verdict.rule import RULE
from .folding import fold, show_margin


def write_signoff(assessment: Assessment, results: Results) -> None:
    environment = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    contract, rows = assessment.plan.contract, fold(results.cases)
    clauses = [(clause.keys, [row for row in rows if row.worst.clause == clause.id]) for clause in contract.clauses]
    page = environment.get_template("signoff.html").render(
        contract=contract, results=results, clauses=clauses, rule=RULE, margin=show_margin
    )
    write_whole(assessment.folder.path / "signoff.html", page)
