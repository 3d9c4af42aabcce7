//! Feature tracks: the keypoints that chains of matches join into one landmark.

/// A keypoint of one of a bundle's views.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeypointRef {
    pub node: usize,
    pub keypoint: u16,
}

/// Joins `matches` into tracks, each in the order of its nodes. `counts` has each node's keypoints. A
/// track that reaches two keypoints of one view keeps the stronger.
pub(super) fn join(
    counts: &[usize],
    matches: impl Iterator<Item = [KeypointRef; 2]>,
) -> Vec<Vec<KeypointRef>> {
    let mut firsts = vec![0];
    firsts.extend(
        counts.iter().scan(0, |total, count| Some(*total + count).inspect(|&t| *total = t)),
    );
    // Union-find, in which a root is the earliest keypoint of its track.
    let mut parents: Vec<usize> = (0..firsts[counts.len()]).collect();
    let root = |parents: &mut [usize], mut at: usize| {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    };
    let mut is_matched = vec![false; parents.len()];
    for ends in matches {
        let [a, b] = ends.map(|end| {
            let at = firsts[end.node] + usize::from(end.keypoint);
            is_matched[at] = true;
            root(&mut parents, at)
        });
        parents[a.max(b)] = a.min(b);
    }

    let mut tracks = Vec::<Vec<KeypointRef>>::new();
    let mut track_of_root = vec![0; parents.len()];
    for (node, &count) in counts.iter().enumerate() {
        for at in (firsts[node]..firsts[node] + count).filter(|&at| is_matched[at]) {
            let root = root(&mut parents, at);
            if root == at {
                track_of_root[at] = tracks.len();
                tracks.push(Vec::new());
            }
            let track = &mut tracks[track_of_root[root]];
            if track.last().is_none_or(|last| last.node != node) {
                track.push(KeypointRef { node, keypoint: (at - firsts[node]) as u16 });
            }
        }
    }
    tracks
}

/// The longest tracks that give each of `nodes` views about `quota` keypoints, in their order. More
/// add little, since neighbours share their errors.
pub(super) fn thin(
    tracks: Vec<Vec<KeypointRef>>,
    nodes: usize,
    quota: usize,
) -> Vec<Vec<KeypointRef>> {
    // Tracks of one length are taken by the rank of their first keypoint, and so from all views alike.
    let mut order: Vec<_> = (tracks.iter().enumerate())
        .map(|(index, track)| (usize::MAX - track.len(), usize::from(track[0].keypoint), index))
        .collect();
    order.sort_unstable();
    let mut counts = vec![0; nodes];
    let mut is_kept = vec![false; tracks.len()];
    for (.., index) in order {
        is_kept[index] = tracks[index].iter().any(|own| counts[own.node] < quota);
        tracks[index].iter().for_each(|own| counts[own.node] += usize::from(is_kept[index]));
    }
    tracks
        .into_iter()
        .zip(is_kept)
        .filter_map(|(track, is_kept)| is_kept.then_some(track))
        .collect()
}
