import pytest
from support import REFERENCE, in_process, searched

from kvspec.contract.judge import PROPERTIES
from kvspec.search.verdict import examine
from kvspec.twins.properties import TWINS


@pytest.mark.parametrize("name", PROPERTIES)
def test_the_search_catches_the_twin_of_each_property(name):
    def caught(summary):
        return [finding for finding in summary.findings if finding.violation.property == name]

    findings = caught(searched(in_process(TWINS[name]), 3000, until=caught))
    assert findings
    assert examine(REFERENCE, findings[0].scenario).verdict == "holds"
