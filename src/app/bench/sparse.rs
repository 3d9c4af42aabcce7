//! The rows that time SIFT and matching.

use super::clip::Clip;
use super::error::{BenchError, require};
use super::timing::{Row, median_ms};
use crate::pipeline::{Setup, StandaloneFrame};
use crate::vision::backend::Methods;
use crate::vision::frame::Frame;
use crate::vision::matching::MatchPairs;
use crate::vision::prepare::Prepare;

/// Keyframes for matching are this many frames apart.
const KEYFRAME_STRIDE: usize = 6;

pub(super) fn time<M: Methods>(clip: &Clip, setup: &Setup<M>) -> Result<Vec<Row>, BenchError> {
    let mut prepare = setup.prepare()?;
    let mut rows = vec![sift(clip, setup, &mut prepare)?];
    rows.extend(matching(clip, setup, &mut prepare)?);
    Ok(rows)
}

fn sift<M: Methods>(
    clip: &Clip,
    setup: &Setup<M>,
    prepare: &mut M::Prepare,
) -> Result<Row, BenchError> {
    let images = clip.frames.iter().step_by(clip.frames.len().div_ceil(16));
    let frames: Vec<StandaloneFrame<M>> = images
        .map(|(_, image)| setup.prepare_standalone(prepare, image))
        .collect::<Result<_, _>>()?;
    let mut out = Frame::zeroed(&setup.device, &setup.layout)?;
    let mut same = true;
    let milliseconds = median_ms(|repeat| {
        let known = &frames[repeat % frames.len()];
        prepare.sift(&known.pyramid, &mut out)?;
        same &= out.found == known.frame.found;
        Ok(())
    })?;
    let mean = frames.iter().map(|alone| alone.frame.found.len()).sum::<usize>() / frames.len();
    require(same && mean > 0, || "SIFT did not find the keypoints that tracking uses".into())?;
    let from = if M::WORKS_ON_HOST { "the image pyramid" } else { "a grey image on the device" };
    Ok(Row { key: "sift".into(), milliseconds, work: format!("{mean} features, from {from}") })
}

fn matching<M: Methods>(
    clip: &Clip,
    setup: &Setup<M>,
    prepare: &mut M::Prepare,
) -> Result<Vec<Row>, BenchError> {
    const COUNTS: [usize; 3] = [10, 100, 1000];
    let source = setup.prepare_standalone(prepare, &clip.frames[1].1)?;
    let mut scratch = setup.prepare_standalone(prepare, &clip.frames[0].1)?;
    // Each repeated keyframe has its own memory, so that caching does not favour the larger counts.
    let mut keyframes = Vec::new();
    for (_, image) in clip.frames.iter().step_by(KEYFRAME_STRIDE).cycle().take(COUNTS[2]) {
        let mut frame = Frame::zeroed(&setup.device, &setup.layout)?;
        prepare.run(image, &mut scratch.pyramid, &mut frame)?;
        keyframes.push(frame);
    }
    let targets: Vec<_> = keyframes
        .iter()
        .map(|frame| crate::vision::frame::FrameView { frame, mask: &scratch.mask })
        .collect();
    let mut matcher = setup.matcher(targets.len())?;
    let verify = setup.settings.verify;
    let distinct = clip.frames.len().div_ceil(KEYFRAME_STRIDE);
    let untimed = matcher.run(source.view(), &targets[..distinct])?.to_vec();
    let row = |count: usize| {
        let milliseconds = median_ms(|_| matcher.run(source.view(), &targets[..count]).map(drop))?;
        let results = matcher.run(source.view(), &targets[..count])?;
        let dense =
            results.iter().filter(|result| result.rigid.inliers >= verify.min_inliers).count();
        let passes = |index: &usize| {
            verify
                .judge(results[*index].sorted, &results[*index].rigid, &results[*index].dense)
                .is_ok()
        };
        require(passes(&0), || "matching did not verify the first two frames".into())?;
        let repeats = (results.iter().zip(untimed.iter().cycle()))
            .all(|(a, b)| a.matches() == b.matches() && a.dense == b.dense);
        require(repeats, || "a keyframe, or a copy of it, matched differently".into())?;
        let work = format!(
            "against {count} keyframes; {dense} pairs reach dense verify, {} pass",
            (0..count).filter(passes).count()
        );
        Ok(Row { key: format!("match_{count}"), milliseconds, work })
    };
    COUNTS.into_iter().map(row).collect()
}
