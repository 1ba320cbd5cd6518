"""The diff viewer in a real browser."""

import pytest
from playwright.sync_api import expect

from tests.browser.helpers import assert_accessible, click_button
from tests.landing.project import Project, build_commit_op

pytestmark = pytest.mark.usefixtures("console_errors")
FUNCTION = '''\
def get_price_{0}(order: Order, rate: float = 0.2) -> float:
    """Add the tax."""
    return order.total * rate  # Rounded later.

'''
SOURCE = "".join(map(FUNCTION.format, range(30)))
SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="90" height="60"><rect width="90" height="60" fill="red"/></svg>\n'
EDITS = (
    "mkdir -p src/shop/orders; mv prices.py src/shop/orders; cd src/shop/orders",
    r"sed -i -e '41s/0.2/0.25/' -e '43s/total/net_total/' -e '100a import decimal' prices.py; cd ../../..",
    "sed -i s/red/blue/ z.svg; seq 300 > uv.lock; echo '<b>goodbye</b>' > README",
)
# What a script for line comments does.
ATTACH_EDITOR = """line => line.parentElement.after(
    Object.assign(document.createElement("textarea"), {ariaLabel: "Draft"}))"""


def get_file(page, path):
    return page.locator(f".diff-file[data-path$='{path}']")


def get_line(file, number, side="new"):
    return file.locator(f".diff-line[data-side={side}][data-line='{number}']")


@pytest.fixture
def task(page, site):
    project = Project(site, {"README": "hello\n", "prices.py": SOURCE, "z.svg": SVG})
    task = project.run_task(["sh", "; ".join(EDITS)], ["say", "Raised the rate."])
    page.goto(f"{site.url}/tasks/{task}/changes")
    expect(page.locator("#diff-totals")).to_have_text("4 files +305 −4")
    return project, task


def test_diff_is_highlighted_expandable_and_accessible_in_each_layout_and_theme(page, task, screenshot):
    source = get_file(page, "prices.py")
    expect(get_file(page, "README").locator(".added")).to_have_text("<b>goodbye</b>")
    expect(get_line(source, 43).locator("mark")).to_have_text("net_total")
    expect(get_line(source, 43).locator(".syntax-keyword")).to_have_text("return")
    expect(get_file(page, "z.svg").get_by_text("90 × 60")).to_have_count(2)
    expect(get_file(page, "uv.lock").locator(".diff-line")).to_have_count(0)
    screenshot("diff-unified")
    assert_accessible(page)

    click_button(page, "Side by side")
    source.get_by_role("button", name="Show the previous 20 lines").first.click()
    expect(get_line(source, 18)).to_contain_text("Add the tax.")
    source.get_by_role("button", name="Show 17 lines").first.click()
    source.get_by_role("button", name="Show the next 20 lines").first.click()
    expect(get_line(source, 1, "old")).to_contain_text("get_price_0")
    expect(get_line(source, 65)).to_contain_text("get_price_16")
    expect(source.locator(".diff-row[data-new-line='43'] mark")).to_have_text(["total", "net_total"])
    page.emulate_media(color_scheme="dark")
    get_line(source, 43).evaluate("line => line.scrollIntoView({block: 'center'})")
    screenshot("diff-split-dark")
    assert_accessible(page)

    page.set_viewport_size({"width": 390, "height": 844})
    expect(page.locator(".diff-row.split")).to_have_count(0)
    page.emulate_media(color_scheme="light")
    screenshot("diff-phone")
    click_button(page, "File tree")
    screenshot("diff-phone-tree")
    assert_accessible(page)
    page.get_by_role("treeitem", name="uv.lock").click()
    click_button(page, "Show the diff")
    expect(get_line(get_file(page, "uv.lock"), 1)).to_be_in_viewport()
    assert page.locator(".diff-panel").evaluate("panel => panel.scrollWidth <= panel.clientWidth")


def test_keyboard_marks_and_scopes_and_a_live_update_keeps_the_position_and_a_draft(page, task):
    project, task_id = task
    source = get_file(page, "prices.py")
    with page.expect_response("**/diff/viewed?*"):
        page.keyboard.press("v")
    expect(page.locator("#diff-progress")).to_have_text("1 of 4 viewed")
    for key, number, side in (("n", 41, "old"), ("n", 43, "old"), ("p", 41, "old"), ("ArrowDown", 41, "new")):
        page.keyboard.press(key)
        expect(get_line(source, number, side)).to_be_focused()
    page.keyboard.press("s")
    expect(source.locator(".split").first).to_be_visible()
    expect(get_line(source, 41)).to_be_focused()

    page.set_viewport_size({"width": 1400, "height": 600})
    get_line(source, 101).evaluate(ATTACH_EDITOR)
    page.get_by_label("Draft").fill("Why")
    click_button(page, "Unified")
    page.get_by_label("Draft").focus()
    top = page.get_by_label("Draft").bounding_box()["y"]
    project.send_message(task_id, build_commit_op("later"), ["say", "Added later."])
    expect(page.locator("#stale-diff")).to_be_attached()
    page.keyboard.type(" so?")
    expect(source.locator(".diff-row[data-new-line='101'] + textarea")).to_have_value("Why so?")
    new_top = page.get_by_label("Draft").bounding_box()["y"]
    assert new_top == pytest.approx(top, abs=2)

    page.reload()
    expect(get_file(page, "README").get_by_label("Viewed")).to_be_checked()
    page.get_by_label("Changes to show").select_option(f"checkpoint_id={project.list_checkpoints(task_id)[-1]['id']}")
    expect(page.locator("#diff-totals")).to_have_text("1 file +1 −0")


def test_large_diff_is_rendered_in_part_and_any_line_can_be_reached(page, project, screenshot):
    project.commit_file("a.txt", "\n".join(map(str, range(1, 40001))))
    task = project.run_task(
        ["sh", "sed -i s/00$/xx/ a.txt; seq 50000 > b.txt"],
        ["sh", "mkdir many; for i in $(seq 100 499); do echo $i > many/$i; done"],
    )
    url = f"{project.server.url}/tasks/{task}/changes"
    page.goto(url)
    expect(page.locator("#diff-totals")).to_have_text("402 files +50,800 −400")
    assert page.locator(".diff-file").count() <= 30 and page.get_by_role("treeitem").count() <= 60
    assert page.locator(".diff-line").count() < 1000

    for path, number in (("b.txt", 45678), ("a.txt", 30050)):  # The second is between two hunks.
        page.goto(f"{url}#path={path}&line={number}")
        expect(get_line(get_file(page, path), number)).to_have_text(str(number))
        expect(get_line(get_file(page, path), number)).to_be_in_viewport()
    screenshot("diff-large")

    page.keyboard.press("t")
    page.keyboard.type("many 321\n")
    expect(get_line(get_file(page, "many/321"), 1)).to_be_in_viewport()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("321")
