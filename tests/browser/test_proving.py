import pytest
from playwright.sync_api import expect

from tests.browser.test_form import started
from tests.browser.test_main_job import choose_model


@pytest.mark.slow
def test_a_likely_pick_is_proven_by_the_readers_tolerance(visit, dashboard, checkpoint):
    drift = dashboard.store.load(dashboard.run).variants[0].drift
    limit = (drift.kl + drift.kl_interval[1]) / 2
    page = visit(f"{dashboard.url}/?run={dashboard.run}&max_drift={limit}")
    expect(page.locator(".op-answer h2")).to_contain_text("cpu-int8 is the likely pick")
    page.get_by_role("button", name="Prove it, in about").click()
    expect(page.get_by_text("The proof is queued")).to_be_visible()
    record = dashboard.store.load(dashboard.run)
    assert (record.spec.max_drift, record.spec.budget > record.elapsed_s) == (limit, True)

    page.get_by_role("tab", name="Build").click()
    choose_model(page, checkpoint("llama"))
    expect(page.locator("#op-plan")).to_contain_text("within 4 min in all")
    assert started(page, dashboard).spec.budget == 240
