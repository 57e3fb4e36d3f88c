import pytest

CUT_OFF = """() => {
  const width = document.documentElement.clientWidth;
  const pastThePage = [...document.querySelectorAll("body *:not(.frame *, svg *)")]
    .filter(each => each.getBoundingClientRect().right > width + 1);
  const pastItsFigure = [...document.querySelectorAll("svg text")].filter(text => {
    const own = text.getBoundingClientRect(), figure = text.closest("svg").getBoundingClientRect();
    return own.left < figure.left - 1 || own.right > figure.right + 1
      || own.top < figure.top - 1 || own.bottom > figure.bottom + 1;
  });
  const needsScrolling = [...document.querySelectorAll(".frame")]
    .filter(frame => width > 1000 && frame.scrollWidth > frame.clientWidth + 1);
  return [...pastThePage, ...pastItsFigure, ...needsScrolling]
    .map(each => each.textContent.slice(0, 60));
}"""


@pytest.fixture
def page(browser):
    page = browser.new_page(offline=True)
    yield page
    page.close()


@pytest.mark.parametrize("name", ["report.html", "roster.html"])
@pytest.mark.parametrize("reports", ["awkward", "batteries"])
def test_no_error_no_request_and_nothing_cut_off(page, request, reports, name):
    address = request.getfixturevalue(reports).paths[name].as_uri()
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.on("request", lambda made: requests.append(made.url))
    page.goto(address)
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(CUT_OFF) == []
    assert complaints == []
    assert requests == [address]


def test_the_summary_fits_one_screen(page, awkward):
    page.goto(awkward.paths["report.html"].as_uri())
    box = page.locator("#section-1").bounding_box()
    assert box["y"] + box["height"] < 720


def test_the_roster_sorts_numbers_as_numbers_with_blanks_last(page, awkward):
    page.goto(awkward.paths["rosters/North.html"].as_uri())
    scores = awkward.tables["scores"].filter(school="North")["scale_score"].drop_nulls()
    for descending in (False, True):
        page.get_by_role("button", name="Score").first.click()
        *shown, blank = page.locator("td:nth-child(3)").all_inner_texts()
        assert shown == [str(score) for score in scores.sort(descending=descending)]
        assert blank == "\N{EN DASH}"
