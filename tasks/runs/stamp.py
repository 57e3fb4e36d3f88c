"""The run's id on student pages. A cached page holds a mark, which publishing replaces."""

RUN_ID_MARK = b"00000000T000000.000000Z"  # as long as an id, so that a PDF's offsets stay true


def stamped(pdf: bytes, run_id: str) -> bytes:
    if len(run_id) != len(RUN_ID_MARK):
        raise ValueError("A run's id must be as long as its mark.")
    return pdf.replace(b"(%b) Tj" % RUN_ID_MARK, b"(%b) Tj" % run_id.encode("ascii"))
