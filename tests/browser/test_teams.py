from tests.browser.helpers import assert_accessible


def double_click_button(page, name):
    """The second click comes while the server handles the first, whose response the browser would then discard."""
    page.get_by_role("button", name=name).evaluate("button => { button.click(); setTimeout(() => button.click(), 30) }")


def test_an_invited_admin_signs_up_and_opens_the_workflow_editor(page, site, workflow, screenshot):
    page.goto(f"{site.url}/admin/workflows/workspace/{workflow['workspace_id']}/change/")
    page.get_by_role("link", name="Invite someone").click()
    page.locator("#id_role").select_option("admin")
    screenshot("invitation-form")
    page.get_by_role("button", name="Save", exact=True).click()
    link = page.get_by_label("Invitation link").input_value()
    screenshot("invitation-link")

    page.context.clear_cookies()
    page.goto(link)
    page.get_by_label("Username").fill("ada")
    for field in page.get_by_label("Password").all():
        field.fill("correct horse battery")
    screenshot("invitation-sign-up")
    assert_accessible(page)
    double_click_button(page, "Create an account and join")
    page.get_by_role("link", name="Edit workflow").wait_for()
    screenshot("invited-board")
    page.get_by_role("link", name="Edit workflow").click()
    page.get_by_role("button", name="Add step").wait_for()
    page.get_by_role("link", name="Members").click()
    page.get_by_role("link", name="ada", exact=True).wait_for()
    screenshot("members")

    page.goto(f"{site.url}/password")
    page.get_by_label("Old password").fill("correct horse battery")
    for field in page.get_by_label("New password").all():
        field.fill("another long password")
    double_click_button(page, "Save the password")
    page.get_by_text("Your password is saved").wait_for()
    page.get_by_role("link", name="Your API tokens").click()
    page.get_by_role("button", name="Create a token").click()
    token = page.get_by_label("Copy this token now").input_value()
    page.reload()
    screenshot("tokens")
    assert_accessible(page)
    assert page.get_by_label("Copy this token now").input_value() == token
    assert page.get_by_role("button", name="Revoke").count() == 1
