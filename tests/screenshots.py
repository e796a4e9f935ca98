"""Remake the manual's pictures from synthetic slides: python -m tests.screenshots"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.service.serving import chromium, ended, service
from wsi_pipeline.pipeline.cluster import Cluster
from wsi_pipeline.pipeline.settings import RunSettings
from wsi_pipeline.slides.synthetic import draw_cells, write_demo_slide, write_pyramid

PICTURES = Path(__file__).parents[1] / "docs" / "images"
OTHER_SLIDES = {"drawn-2": (8704, 0.0006, "LSIL"), "drawn-3": (8704, 0, "NILM"), "drawn-4": (2048, 0, "NILM")}


def take(page, name, height, **options):
    page.set_viewport_size({"width": 1300, "height": height})
    page.wait_for_function("() => [...document.images].every((each) => each.naturalWidth)")
    page.wait_for_timeout(2500)  # for the viewer's flight and its tiles
    page.screenshot(path=PICTURES / f"{name}.jpg", quality=80, **options)


def review(page, link):
    page.goto(link)
    page.get_by_role("link", name="synthetic").click()
    page.fill("#who-name", "Demo")
    page.click("text=Start")
    page.wait_for_function("() => [...document.images].every((each) => each.naturalWidth)")
    for _ in range(6):
        score = float(page.inner_text(".card.selected figcaption")[-4:])
        page.keyboard.press("a" if score > 0.8 else "r")
    page.keyboard.press("g")
    page.wait_for_selector("#tally:text('6 of')")
    page.wait_for_selector("#detail img")
    take(page, "viewer", 800)
    page.keyboard.press("s")
    page.locator("#signing").get_by_text("HSIL", exact=True).last.click()
    page.locator("#signing").screenshot(path=PICTURES / "sign-out.jpg", quality=80)
    with page.expect_navigation():  # to the next slide
        page.keyboard.press("Enter")
    page.goto(link)
    page.wait_for_selector("table")
    take(page, "service", 680)


def main():
    with tempfile.TemporaryDirectory() as scratch, Cluster(RunSettings()) as cluster, chromium() as browser:
        folder, diagnoses = Path(scratch), "slide,diagnosis\nsynthetic,HSIL\n"
        write_demo_slide(folder / "slides" / "synthetic.tif")
        for seed, (name, (side, share, diagnosis)) in enumerate(OTHER_SLIDES.items(), 1):
            write_pyramid(folder / "slides" / f"{name}.tif", draw_cells(side, side, seed, share)[0], 0.5)
            diagnoses += f"{name},{diagnosis}\n"
        page = browser.new_page(viewport={"width": 1300, "height": 800})
        page.set_default_timeout(60_000)
        with service(folder, cluster) as client:
            ended(client, client.post("/api/jobs", json={"paths": ["."]}).json()["id"])
            review(page, client.link)
        (folder / "diagnoses.csv").write_text(diagnoses)
        study = ["evaluate", "diagnoses.csv", "--results", "results", "--cut-off", "0.5", "-o", "study.html"]
        subprocess.run([sys.executable, "-m", "wsi_pipeline", *study], cwd=folder, check=True)
        for name, file, height in (("worklist", "results/worklist", 620), ("study", "study", 700)):
            page.goto((folder / f"{file}.html").as_uri())
            take(page, name, height)
        page.goto((folder / "results/synthetic/report.html").as_uri())
        for name, heading, height in (("report", "What the model found", 660), ("gallery", "Gallery", 700)):
            top = page.get_by_role("heading", name=heading).bounding_box()["y"] - 10
            take(page, name, 800, full_page=True, clip={"x": 60, "y": top, "width": 1180, "height": height})


if __name__ == "__main__":
    main()
