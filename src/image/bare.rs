//! Whether a file holds an image and nothing else. Only such a file is copied into a map, since maps
//! are passed on, and a phone's notes may tell where a picture was taken.

/// Whether it is a baseline JPEG of one scan, with only the segments that decoding needs.
pub(super) fn is_bare_jpeg(file: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    let Some(mut rest) = file.strip_prefix(b"\xFF\xD8") else { return false };
    while let [0xFF, marker, high, low, ..] = *rest {
        let len = u16::from_be_bytes([high, low]);
        // These are JFIF's header without a thumbnail, the frame, the tables and the restart interval.
        let is_needed =
            matches!((marker, len), (0xE0, 16) | (0xC0 | 0xC4 | 0xDB | 0xDD | START_OF_SCAN, _));
        rest = rest.get(2 + usize::from(len)..).filter(|_| is_needed).unwrap_or_default();
        if marker == START_OF_SCAN {
            let is_marker = |pair: &[u8]| pair[0] == 0xFF && !matches!(pair[1], 0 | 0xD0..=0xD7);
            return rest
                .strip_suffix(b"\xFF\xD9")
                .is_some_and(|scan| !scan.windows(2).any(is_marker));
        }
    }
    false
}

/// Whether it is a PNG of only a header and pixels.
pub(super) fn is_bare_png(file: &[u8]) -> bool {
    const FRAMING_BYTES: usize = 12;
    let mut rest = file.get(8..).unwrap_or_default();
    while let Some((len, [b'I', b'H', b'D', b'R', ..] | [b'I', b'D', b'A', b'T', ..])) =
        rest.split_first_chunk()
    {
        let end = (u32::from_be_bytes(*len) as usize).saturating_add(FRAMING_BYTES);
        rest = rest.get(end..).unwrap_or_default();
    }
    rest.len() == FRAMING_BYTES && rest.starts_with(b"\0\0\0\0IEND")
}
