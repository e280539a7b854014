"""POST /v1/images/edits, held to the PNG that `generate` writes."""

import base64
import io

import openai
import pytest
from edit_models import picture
from PIL import Image
from programs import ROOT, draw, linocut
from serving import QUICK, Server

EDITS = "/v1/images/edits"
EXTRA = {"steps": 2, "seed": 5}


@pytest.fixture(scope="module")
def server():
    with Server("-W", 64, "-H", 64) as server:
        yield server


def with_pictures(folder):
    picture(32, 48).save(folder / "source.jpg")
    white, holes = Image.new("L", (32, 48)), Image.new("RGBA", (32, 48), "white")
    white.paste(255, (0, 0, 20, 20))
    holes.paste((255, 255, 255, 0), (0, 0, 20, 20))
    white.save(folder / "white.png")
    holes.save(folder / "holes.png")
    return folder


@pytest.fixture
def files(tmp_path):
    return with_pictures(tmp_path)


def edit(server, **options):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
    return client.images.edit(**{"prompt": "a red fox", "extra_body": EXTRA} | options)


def data_url(path):
    return "data:image/png;base64," + base64.b64encode(path.read_bytes()).decode()


def check_edits(server, files):
    """For any program that answers as the server does, with the demo."""
    source = files / "source.jpg"
    plain = draw("demo", files / "a.png", "-i", source)
    assert base64.b64decode(edit(server, image=source, size="auto", input_fidelity="high").data[0].b64_json) == plain
    masked = draw("demo", files / "a.png", "-i", source, "--mask", files / "white.png")
    for mask in ("holes.png", "white.png"):
        assert base64.b64decode(edit(server, image=[source], mask=files / mask).data[0].b64_json) == masked
    body = {"images": [{"image_url": data_url(source)}], "mask": {"image_url": data_url(files / "holes.png")}}
    assert server.png({"prompt": "a red fox", **body, **EXTRA}, path=EDITS) == masked
    events = list(edit(server, image=source, stream=True, partial_images=1, extra_body={"steps": 8}))
    assert [event.type for event in events] == ["image_edit.partial_image", "image_edit.completed"]
    status, answer = server.ask(b"--x\r\nrubbish", EDITS, Content_Type="multipart/form-data; boundary=x")
    assert status == 400 and "form" in answer["error"]["message"]


def test_as_the_clients_send_it(server, files):
    check_edits(server, files)


def test_lists_numbers_and_text_in_a_form(server, files):
    extra = {"seed": 5, "sigmas": [0.9, 0.5], "strength": 1, "negative_prompt": "", "cfg": 2}
    found = edit(server, image=files / "source.jpg", prompt="12 雪\r\n--", extra_body=extra).data[0].b64_json
    options = "-p", "12 雪\r\n--", "-i", files / "source.jpg", "--strength", 1, "--cfg", 2, "--sigmas", "0.9,0.5"
    linocut("generate", "-m", "demo", "--seed", 5, "--device", "cpu", *options, "-o", files / "a.png")
    assert base64.b64decode(found) == (files / "a.png").read_bytes()


def test_a_photo_of_several_megabytes(server, tmp_path):
    picture(2000, 1500).save(tmp_path / "large.png", compress_level=0)
    found = edit(server, image=tmp_path / "large.png").data[0].b64_json
    assert Image.open(io.BytesIO(base64.b64decode(found))).size == (2000, 1500)


def test_a_model_that_edits_takes_them_as_references(editing_model, files):
    model, pictures = editing_model("qwen-image"), [files / "source.jpg", files / "holes.png"]
    with Server(model=model) as server:
        found = edit(server, image=pictures, size="32x64", extra_body=EXTRA | {"reference_size": 64}).data[0].b64_json
    options = "-r", pictures[0], "-r", pictures[1], "--reference-size", 64, "-H", 64
    assert base64.b64decode(found) == draw(model, files / "a.png", *options)


def test_no_request_reaches_a_file_or_an_address(server, files):
    path, upload = str(files / "source.jpg"), [{"image_url": data_url(files / "source.jpg")}]
    for route, fields in [
        ("/v1/images/generations", {"image": path}),
        ("/v1/images/generations", {"references": [path]}),
        (EDITS, {"images": upload, "image": path}),
        (EDITS, {"images": upload, "mask_image": path}),
        (EDITS, {"images": [{"image_url": path}]}),
        (EDITS, {"images": [{"image_url": server.url}]}),
        (EDITS, {}),
    ]:
        status, answer = server.ask(QUICK | fields, route)
        assert status == 400 and str(files) not in answer["error"]["message"], answer
    with pytest.raises(openai.BadRequestError, match="Pictures go to"):
        edit(server, image=files / "source.jpg", extra_body={"references": [path]})


def test_bad_pictures_are_the_clients_fault(server, files):
    source = (files / "source.jpg").read_bytes()
    for options, words in [
        ({"image": source[:-200]}, "image 1: cannot be read as a JPEG"),
        ({"image": b"GIF89a"}, "image 1: is not a PNG"),
        ({"image": [source, source]}, "does not edit"),
        ({"image": source, "size": "8000x8000"}, "this server allows"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            edit(server, **options)
    assert server.ask(bytes(65 << 20), EDITS, Content_Type="multipart/form-data; boundary=x")[0] == 413


def test_a_checkpoint_without_an_encoder_still_serves(files):
    with Server("--steps", 2, "--cfg", 1, model=ROOT / "tests/data/format-1") as server:
        with pytest.raises(openai.BadRequestError, match="no part that reads"):
            edit(server, image=files / "source.jpg")
        server.png(QUICK)
