//! Cut, killed and corrupt files.

use super::*;
use crate::common::mutate;
use bundleflow::geometry::Stamp;
use bundleflow::output::McapWriter;
use bundleflow::source::Raw;
use write::Chunked;

const FRAMES: usize = 12;

/// Chunk 0 is the calibration, and chunk `i + 1` is frame `i`.
fn checksummed(clip: &Clip) -> Vec<Chunked> {
    let mcap = |codec| write::mcap(&clip.ros(true), WriteOptions::new().compression(codec), &[]);
    vec![
        write::ros1(&clip.sdk(false), "lz4", true),
        write::ros1(&clip.ros(false), "bz2", true),
        mcap(Some(Compression::Zstd)),
        mcap(Some(Compression::Lz4)),
        mcap(None),
    ]
}

fn mcap_chunks(bytes: &[u8]) -> usize {
    mcap::Summary::read(bytes).ok().flatten().map_or(0, |summary| summary.chunk_indexes.len())
}

fn all_frames_except(clip: &Clip, lost: usize) -> Frames {
    [&clip.frames[..lost], &clip.frames[lost + 1..]].concat()
}

#[test]
fn a_file_cut_anywhere_yields_its_complete_frames_and_says_so() {
    let clip = Clip::patterned(FRAMES);
    let folder = scratch();
    let plain = write::ros1(&clip.ros(false), "none", true);
    for Chunked { bytes, chunks } in checksummed(&clip).into_iter().chain([plain]) {
        let spread = (0..200).map(|i| i * chunks[FRAMES].end / 200);
        for cut in spread.chain(chunks[2].end - 30..chunks[3].start + 80) {
            let whole = chunks[1..].iter().filter(|chunk| chunk.end <= cut).count();
            match read(&save(folder.path(), "a.bag", &bytes[..cut])) {
                Ok((info, frames)) => {
                    assert!(frames.len() >= whole && clip.frames.starts_with(&frames), "{cut}");
                    assert_says(&info.warnings.concat(), &["lost"]);
                }
                Err(error) => assert_eq!(whole, 0, "{error}"),
            }
        }
    }
}

#[test]
fn the_chunk_that_was_open_at_a_crash_is_salvaged() {
    let clip = Clip::patterned(FRAMES);
    let Chunked { mut bytes, chunks } = write::ros1(&[clip.sdk(false).concat()], "none", false);
    let (info, frames) = read_bytes(&bytes).unwrap();
    assert!(frames == clip.frames);
    assert_says(&info.warnings.concat(), &["never closed"]);

    // Its two sizes end the header, and are filled in only when it is closed.
    bytes[chunks[0].start + 41..][..8].fill(0);
    let (info, frames) = read_bytes(&bytes[..chunks[0].end - 100]).unwrap();
    assert!(frames == clip.frames[..FRAMES - 1]);
    assert_says(&info.warnings.concat(), &["never finished"]);
}

#[test]
fn a_bad_chunk_costs_only_its_own_frame() {
    let clip = Clip::patterned(FRAMES);
    for Chunked { bytes, chunks } in checksummed(&clip) {
        // The first frame's chunk also introduces the image topics.
        for lost in [0, 5, FRAMES - 1] {
            let chunk = chunks[lost + 1].clone();
            let mut zeroed = bytes.clone();
            zeroed[chunk.clone()].fill(0);
            let mut flipped = bytes.clone();
            flipped[chunk.start + chunk.len() / 2] ^= 0x55;
            for bytes in [zeroed, flipped] {
                let (info, frames) = read_bytes(&bytes).unwrap();
                assert!(frames == all_frames_except(&clip, lost), "{info:?}");
                assert_says(&info.warnings.concat(), &["damaged", "lost"]);
            }
        }
    }
}

#[test]
fn no_length_field_is_trusted() {
    let clip = Clip::patterned(FRAMES);
    let folder = scratch();
    for Chunked { bytes, chunks } in checksummed(&clip) {
        let mut refused = false;
        // Every field of a chunk's header, and of the index before it.
        for at in chunks[5].end..chunks[6].start + 56 {
            for claim in [0xF000_0000u32, 3000] {
                let mut bytes = bytes.clone();
                bytes[at..at + 4].copy_from_slice(&claim.to_le_bytes());
                let (info, frames) = read(&save(folder.path(), "a", &bytes)).unwrap();
                let is_reported =
                    frames == all_frames_except(&clip, 5) && !info.warnings.is_empty();
                assert!(frames == clip.frames || is_reported, "{at}: {info:?}");
                refused |= info.warnings.concat().contains("claims 4026531840 bytes");
            }
        }
        assert!(refused);
    }

    // The height, the step and the length of an image.
    for (at, words) in [(24, "damaged"), (44, "in rows of 4026531840"), (48, "are claimed")] {
        let mut chunks = clip.ros(true);
        chunks[6][0].data[at..at + 4].copy_from_slice(&0xF000_0000u32.to_le_bytes());
        let (info, frames) = read_bytes(&as_mcap(&chunks)).unwrap();
        assert!(frames == all_frames_except(&clip, 5));
        assert_says(&info.warnings.concat(), &[words]);
    }
}

#[test]
fn a_cut_or_holed_database_yields_its_intact_rows() {
    let clip = Clip::patterned(100);
    let folder = scratch();
    for (name, chunks) in [("sdk", clip.sdk(true)), ("ros", clip.ros(true))] {
        let path = folder.path().join(name);
        write::sqlite(&path, &chunks);
        let bytes = fs::read(path).unwrap();
        for percent in 10..100 {
            let cut = bytes.len() * percent / 100;
            let (info, frames) = read(&save(folder.path(), "cut", &bytes[..cut])).unwrap();
            assert!(frames.len() + 4 >= percent, "{} frames in {percent}%", frames.len());
            assert!(frames.iter().all(|frame| clip.frames.contains(frame)));
            assert_says(&info.warnings.concat(), &["cut short"]);
        }
        let mut holed = bytes.clone();
        holed[bytes.len() / 1024 * 512..][..2048].fill(0);
        let (info, frames) = read(&save(folder.path(), "holed", &holed)).unwrap();
        assert!((96..100).contains(&frames.len()), "{info:?}");
        // SQLite has no checksums, so zeros in the last page of a raw image pass for pixels.
        let altered = frames.iter().filter(|frame| !clip.frames.contains(frame)).count();
        assert!(altered <= usize::from(name == "ros"));
        assert_says(&info.warnings.concat(), &["damaged"]);
    }
}

#[test]
fn no_changed_byte_causes_a_panic_or_the_loss_of_most_files() {
    let clip = Clip::patterned(3);
    let folder = scratch();
    let files = every_container(&clip, folder.path()).into_iter();
    // A file of one checksummed chunk has nothing else to yield, so here a frame is a chunk.
    let files = files.map(|(path, format)| (fs::read(path).unwrap(), format));
    let whole = files.filter(|(bytes, _)| mcap_chunks(bytes) != 1);
    let chunked = checksummed(&clip).into_iter().map(|file| (file.bytes, "a chunk a frame"));
    for (bytes, format) in whole.chain(chunked) {
        let opens = |i: &usize| {
            let mut bytes = bytes.clone();
            let at = i * 7919 % bytes.len();
            bytes[at] = [0, 0xFF, bytes[at] ^ 1][i % 3];
            read(&save(folder.path(), "changed", &bytes)).is_ok()
        };
        let opened = (0..600).filter(opens).count();
        assert!(opened > 300, "{format}: {opened}");
    }
}

#[test]
fn no_mutation_of_a_container_panics_or_hangs() {
    let folder = scratch();
    for (path, _) in every_container(&Clip::patterned(3), folder.path()) {
        mutate::fuzz_recording(&path, 150);
    }
}

/// The messages are inside valid containers, so no checksum or codec stops them on their way.
#[test]
fn no_mutation_of_a_message_panics_or_hangs() {
    let clip = Clip::patterned(3);
    let folder = scratch();
    let mut infrared = clip.ros(true);
    for (name, offset) in [("infra1", 0.0), ("infra2", -0.05 * LENS.fx)] {
        let mut info = Body::new(true).header(0, name).lens(SIZE, &LENS, "plumb_bob", &[0.0; 5]);
        // The baseline is in the fourth of the projection's twelve numbers.
        let projection =
            [LENS.fx, 0.0, LENS.cx, offset, 0.0, LENS.fy, LENS.cy, 0.0, 0.0, 0.0, 1.0, 0.0];
        info.bytes.truncate(info.bytes.len() - 8 * projection.len());
        infrared[0].push(info.floats(&projection).on(
            &format!("/camera/{name}/camera_info"),
            CAMERA_INFO,
            1,
        ));
        for (frame, chunk) in infrared[1..].iter_mut().enumerate() {
            let body = Body::new(true).header(stamp_ns(frame), name);
            let body = body.image(SIZE, "mono8", false, &[90; SIZE.area()]);
            chunk.push(body.on(
                &format!("/camera/{name}/image_rect_raw"),
                clip::IMAGE,
                stamp_ns(frame),
            ));
        }
    }
    let examples = [
        (clip.ros(true), true),
        (without(infrared, "/depth/"), true),
        (clip.sdk(true), true),
        (clip.ros(false), false),
        (clip.sdk(false), false),
    ];
    for (chunks, is_cdr) in examples {
        mutate::rounds("a message", 400, |random| {
            let mut chunks = chunks.clone();
            // Half go to the calibration, which has the most fields.
            let chunk = &mut chunks[random.below(2) * random.below(4)];
            let index = random.below(chunk.len());
            match random.below(8) {
                0 => chunk[index].log_ns = (random.number() >> (1 + random.below(63))) as i64,
                1 => chunk.push(chunk[index].clone()),
                _ => random.mutate(&mut chunk[index].data),
            }
            let bytes =
                if is_cdr { as_mcap(&chunks) } else { write::ros1(&chunks, "none", true).bytes };
            mutate::read_recording(&save(folder.path(), "mutated", &bytes))
        });
    }
}

#[test]
fn other_files_are_refused_by_name() {
    let folder = scratch();
    let packed = zstd::encode_all(&b"anything"[..], 1).unwrap();
    assert_says(
        &read(&save(folder.path(), "a.db3.zstd", &packed)).unwrap_err(),
        &["a.db3.zstd", "damaged"],
    );
    assert_says(&read(&save(folder.path(), "a.mcap", b"")).unwrap_err(), &["a.mcap", "empty"]);
    let path = folder.path().join("addresses");
    rusqlite::Connection::open(&path).unwrap().execute("CREATE TABLE people(name)", []).unwrap();
    assert_says(&read(&path).unwrap_err(), &["not a recording"]);
}

#[test]
fn our_own_recording_is_read_whether_finished_or_killed() {
    let mut clip = Clip::patterned(FRAMES);
    let folder = scratch();
    clip.calibration.depth_units_per_metre = 4000.0;
    let (camera, _) = read_bytes(&write::ros1(&clip.sdk(false), "none", true).bytes).unwrap();
    let path = folder.path().join("own.mcap");
    let mut writer = McapWriter::create(&path, false, &camera, None).unwrap();
    for (written, (nanos, image)) in clip.frames.iter().enumerate() {
        let stamp = Stamp::from_nanos(*nanos);
        writer.write(&Raw::Colour { stamp, image: image.colour().clone().into() }).unwrap();
        let stamp = image.depth_stamp(stamp);
        writer.write(&Raw::Depth { stamp, image: image.depth().clone().into() }).unwrap();
        writer.flush().unwrap();
        let (info, frames) = read(&path).unwrap();
        assert!(frames == clip.frames[..=written]);
        assert_says(&info.warnings.concat(), &["never closed"]);
    }
    writer.finish().unwrap();
    let (info, frames) = read(&path).unwrap();
    assert!(frames == clip.frames && info.warnings.is_empty() && info.camera == camera.camera);
    assert_calibration(&info.calibration, &clip.calibration);
}

#[test]
fn our_own_recording_keeps_its_extrinsics_without_its_first_chunk() {
    // The longer one also lacks its last chunk, which has the transforms once more.
    for (count, end_is_lost) in [(4, false), (40, true)] {
        let clip = Clip::patterned(count);
        let folder = scratch();
        let (camera, _) = read_bytes(&as_mcap(&clip.ros(true))).unwrap();
        let path = folder.path().join("own.mcap");
        let mut writer = McapWriter::create(&path, false, &camera, None).unwrap();
        for (nanos, image) in &clip.frames {
            let stamp = Stamp::from_nanos(*nanos);
            writer.write(&Raw::Colour { stamp, image: image.colour().clone().into() }).unwrap();
            let stamp = image.depth_stamp(stamp);
            writer.write(&Raw::Depth { stamp, image: image.depth().clone().into() }).unwrap();
            writer.flush().unwrap();
        }
        writer.finish().unwrap();
        let mut bytes = fs::read(path).unwrap();
        let chunks = mcap::Summary::read(&bytes).unwrap().unwrap().chunk_indexes;
        for chunk in [chunks.first(), chunks.last().filter(|_| end_is_lost)].into_iter().flatten() {
            bytes[(chunk.chunk_start_offset + chunk.chunk_length - 20) as usize] ^= 0x55;
        }
        let (info, frames) = read_bytes(&bytes).unwrap();
        assert!(frames == all_frames_except(&clip, 0), "{info:?}");
        assert_calibration(&info.calibration, &clip.calibration);
    }
}
