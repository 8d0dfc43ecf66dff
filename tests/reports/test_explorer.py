"""The explorer, on a phone and by keyboard. Its arithmetic has a suite of its own."""

import pytest
from playwright.sync_api import expect


@pytest.fixture
def explorer(page, site):
    page.clock.install()
    page.goto((site / "explorer.html").as_uri())
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    return page


def shown(page, *names):
    return [page.locator(f"#{name}").text_content() for name in names]


def test_lining_them_up_by_keyboard_is_marked_in_both_readings(explorer):
    assert shown(explorer, "status") == ["0 of 3 arrive at step 50"]
    for handle, back in zip(explorer.locator(".handle").all(), (0, 13, 25), strict=True):
        for key in ["End"] + ["ArrowLeft"] * back:
            handle.press(key)
    assert shown(explorer, "reading", "deployed", "rounded") == ["0.998", "1.800", "45, 32, 20"]
    expect(explorer.locator("#status")).to_contain_text("Lined up")
    expect(explorer.locator("#deployed")).to_be_in_viewport()
    expect(explorer.locator("#stage text", has_text="limit")).to_have_count(3)


def test_learning_is_paced_by_time_and_pauses_steps_and_resumes(explorer):
    explorer.click("#learn")
    for _ in range(4):  # as on a device that manages four frames a second
        explorer.clock.fast_forward(250)
    explorer.click("#learn")
    assert shown(explorer, "updates", "learn") == ["41 of 260", "Resume"]
    explorer.clock.run_for(1000)
    explorer.click("#step")
    assert shown(explorer, "updates", "width") == ["42 of 260", "5.16"]
    explorer.click("#learn")
    explorer.clock.run_for(6000)
    assert shown(explorer, "width", "delays", "reading") == ["0 (deployed)", "45, 32, 20", "1.800"]


def test_reduced_motion_goes_straight_to_the_end(explorer):
    explorer.emulate_media(reduced_motion="reduce")
    explorer.click("#learn")
    assert shown(explorer, "deployed") == ["1.800"]


def test_a_finger_drags_sideways_and_scrolls_without_moving_a_handle(page, site):
    page.goto((site / "explorer.html").as_uri())
    device, handle = page.context.new_cdp_session(page), page.locator(".handle").first

    def swipe(across, down):
        box = handle.bounding_box()
        x, y = box["x"] + 4, box["y"] + box["height"] / 2
        for n in range(9):
            at = [{"x": x + across * n / 8, "y": y + down * n / 8}]
            device.send(
                "Input.dispatchTouchEvent",
                {"type": "touchMove" if n else "touchStart", "touchPoints": at},
            )
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    handle.scroll_into_view_if_needed()
    swipe(80, 5)
    (dragged,) = shown(page, "delays")
    assert float(dragged.split(",")[0]) > 15
    start = page.evaluate("scrollY")
    swipe(12, -300)
    assert page.evaluate("scrollY") > start + 200
    assert shown(page, "delays") == [dragged]
    expect(page.locator("#reading")).to_be_in_viewport()


def test_after_back_the_slider_agrees_with_the_plots(page, site):
    page.goto((site / "explorer.html").as_uri())
    page.locator("#sigma").press("End")
    page.get_by_role("link", name="History").click()
    page.go_back()
    assert float(page.locator("#sigma").input_value()) == float(shown(page, "width")[0])
