"""How a person finds and works the parts of a page."""


def box(page, name):
    return page.locator(f".box[data-name='{name}']")


def region(page, name):
    return page.get_by_role("region", name=name)


def run_state(page):
    return page.get_by_role("status", name="The run's state")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def swipe_up(page, x, y):
    session = page.context.new_cdp_session(page)
    for step in range(8):
        touch = {"x": x, "y": y - 20 * step}
        kind = "touchMove" if step else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [touch]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def tab_to(page, target, key="Tab"):
    for _ in range(40):
        if target.evaluate("(element) => element === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"{key} never reaches {target}")
