"""The console of `callboard up`, with the pinned Claude Code and Codex and a scripted model."""

import pytest
from model_api import Say
from playwright.sync_api import expect
from real_agents import PATIENCE
from real_teams import Team, changing
from repositories import make_repository

pytestmark = pytest.mark.timeout(300)


@pytest.mark.parametrize("run", ["claude", "codex"])
def test_a_run_agent_does_only_what_the_console_grants(page, tmp_path, run):
    def asked(command):
        request = page.locator("#queue-inbox .message", has_text=command)
        expect(request).to_contain_text("Asks to use Bash", timeout=PATIENCE * 1000)
        return request

    def press(place, name):
        place.get_by_role("button", name=name, exact=True).click()
        page.mouse.move(0, 0)

    with Team(make_repository(tmp_path / "project")) as team:
        team.add("coder", run)
        team.configure()
        names = "granted", "refused", "unanswered"
        team.script("coder", *(changing(run, f"touch {name}.txt") for name in names), Say("done"))
        up = team.up()
        up.until(up.home.running_server)
        token = next(w for w in up.command("token", "--operator").split() if w.startswith("cb_"))
        page.goto(f"{up.url.removesuffix('/mcp')}/console#token={token}")
        press(page, "Start a job")
        page.locator("#start-job [name=to]").fill("coder")
        page.locator("#start-job [name=body]").fill("make three files")
        press(page, "Start")

        press(asked("touch granted.txt"), "Grant")
        press(asked("touch refused.txt"), "Refuse")
        asked("touch unanswered.txt")
        expect(page.locator("#total-waiting")).to_have_text("1")
        expect(page.locator("#queue-inbox .permission")).to_have_text(["Asks to use Bash"])
        press(page, "Cancel job")
        page.locator("#cancel-job .harmful").click()
        page.mouse.move(0, 0)

        expect(page.locator("#job h3 .chip")).to_have_text("cancelled")
        expect(page.get_by_role("button", name="Grant", exact=True)).to_have_count(0)
        expect(page.locator('.work [data-kind="permission"]')).to_contain_text(
            ["granted Bash: touch granted", "refused Bash: touch refused", "The turn ended"]
        )
        assert [path.name for path in team.folder.glob("*.txt")] == ["granted.txt"]
