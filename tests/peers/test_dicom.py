"""DICOM against pydicom, on the files that come with it and on some that it writes."""

import io
import itertools
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import pixels, uid
from rendering import RefusalError, assert_same

SAMPLES = Path(pydicom.__file__).parent / "data/test_files"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def displayed(dataset):
    """pydicom's values after the modality's and the window's steps, from black to white."""
    values = pixels.apply_modality_lut(dataset.pixel_array, dataset)
    if "VOILUTSequence" in dataset:
        low, high = 0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif dataset.get("WindowWidth") is not None:
        low, high = pixels.apply_windowing(np.array([-1e9, 1e9]), dataset)
    elif dataset.BitsStored == 8:
        low, high = 0, 255
    else:
        low, high = float(values.min()), float(values.max())
    grey = (pixels.apply_voi_lut(values, dataset).astype("f8") - low) / (high - low)
    return 65535 * (1 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey)


def assert_as_pydicom(renderer, file, note=""):
    dataset = pydicom.dcmread(io.BytesIO(file))
    if dataset.SamplesPerPixel == 3:
        assert_same(renderer.render(file), dataset.pixel_array, note)
        return
    ours = renderer.render(file, channels=1, bits=16)
    with np.errstate(over="ignore"):
        assert np.abs(ours[..., 0] - displayed(dataset)).max() <= 0.5 + 1e-6, note
    assert_same(renderer.render(file, (1, 2, 5, 4), channels=1, bits=16), ours[2:4, 1:5], note)


EQUAL = """CT_small ExplVR_BigEnd MR_small MR_small_RLE MR_small_bigendian MR_small_expb
MR_small_implicit MR_small_padded SC_jpeg_no_color_transform* SC_rgb_dcmtk_* SC_rgb_jpeg_app14_dcmd
SC_rgb_jpeg_dcm* SC_rgb_jpeg_lossy_gdcm SC_rgb_rle SC_rgb_small_odd* SC_ybr_full_422_uncompressed
examples_overlay examples_rgb_color image_dfl"""
# pydicom needs plug-ins for these, but has the same pictures in another syntax.
LOSSLESS = {"MR_small_jpeg_ls_lossless": "MR_small", "SC_rgb_jpeg_gdcm": "SC_rgb_rle"}
REFUSED = {
    "MR_small_jp2klossless": "JPEG 2000.*gdcmconv",
    "SC_rgb_rle_2frame": "2 frames.*save each",
    "rtplan": "holds no image",
    "rtdose_1frame": "32 of 32 bits",
    "liver_1frame": "1 of 1 bits",
    "examples_palette": "palette",
    "SC_rgb_rle_16bit": "neither grey",
    "MR_truncated": "cut off",
    "ExplVR_LitEndNoMeta": "without a header",
}


def sample(name):
    return (SAMPLES / f"{name}.dcm").read_bytes()


def test_pydicoms_own_files(renderer):
    paths = [path for name in EQUAL.split() for path in SAMPLES.glob(f"{name}.dcm")]
    assert len(paths) == 28
    for path in paths:
        assert_as_pydicom(renderer, path.read_bytes(), path.name)
    for names in LOSSLESS.items():
        assert_same(*(renderer.render(sample(name), bits=16) for name in names), names)
    for name, message in REFUSED.items():
        with pytest.raises(RefusalError, match=message):
            renderer.render(sample(name))


def lut(first, entries, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return [item]


def written(signed=False, photometric="MONOCHROME2", syntax=uid.ExplicitVRLittleEndian, **more):
    stored = np.random.default_rng(0).integers(100, 4000, (23, 31)) - 2048 * signed
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.PatientName = "Doe^Jane"
    dataset.set_pixel_data(stored.astype("i2" if signed else "u2"), photometric, 12)
    dataset.update(more)
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


CURVE = (np.linspace(0, 1, 1500) ** 2 * 4095).round()
MODALITIES = [
    {},
    {"RescaleSlope": 1, "RescaleIntercept": -1024},
    {"RescaleSlope": 0.37, "RescaleIntercept": 12.5},
    {"ModalityLUTSequence": lut(300, CURVE, 16)},
]
WINDOWS = [
    {},
    {"WindowCenter": [640, 40], "WindowWidth": [900.5, 80]},
    {"WindowCenter": 700, "WindowWidth": 1},
    {"WindowCenter": 640, "WindowWidth": 90, "VOILUTFunction": "LINEAR_EXACT"},
    {"WindowCenter": 640, "WindowWidth": 900, "VOILUTFunction": "SIGMOID"},
    {"WindowCenter": 640, "WindowWidth": 900, "VOILUTSequence": lut(200, CURVE, 12)},
]


def test_rescaling_windows_and_inversion(renderer):
    for case in itertools.product([False, True], "12", MODALITIES, WINDOWS):
        signed, kind, modality, window = case
        assert_as_pydicom(
            renderer, written(signed, f"MONOCHROME{kind}", **modality, **window), case
        )


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_a_table_that_starts_below_zero_in_each_syntax(renderer, syntax):
    assert_as_pydicom(renderer, written(True, syntax=syntax, VOILUTSequence=lut(-700, CURVE, 12)))


def test_bits_above_the_stored_ones_are_not_pixels(renderer):
    for signed in False, True:
        dataset = pydicom.dcmread(io.BytesIO(written(signed)))
        dataset.PixelData = (np.frombuffer(dataset.PixelData, "<u2") ^ 0x5000).tobytes()
        dataset.save_as(file := io.BytesIO())
        assert_same(*(renderer.render(f, bits=16) for f in (file.getvalue(), written(signed))))


def test_monochrome1_with_an_inverse_shape_is_inverted_once(renderer):
    file = written(photometric="MONOCHROME1", PresentationLUTShape="INVERSE")
    assert_as_pydicom(renderer, file)


def test_a_refusal_quotes_nothing_of_the_file(renderer):
    whole = written()
    files = [whole[:length] for length in range(132, len(whole), 37)]
    files += [written(PhotometricInterpretation="JANE"), written(HighBit=15), written(Rows=24)]
    files += [written(WindowCenter=1, WindowWidth=9, VOILUTFunction="JANE")]
    files += [written(WindowCenter=1, WindowWidth=0), written(VOILUTSequence=lut(0, CURVE, 17))]
    for file in files:
        with pytest.raises(RefusalError, match=r"DICOM.*; ") as refusal:
            renderer.render(file)
        assert "jane" not in str(refusal.value).lower()
