//! Feature tracks: the keypoints that chains of matches join into one landmark.

/// A keypoint of one of a bundle's views.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeypointRef {
    pub node: usize,
    pub keypoint: u16,
}

/// The keypoints of all tracks, one track after the other.
pub(super) struct Tracks {
    keypoints: Vec<KeypointRef>,
    /// Where each track begins, and the last one ends.
    starts: Vec<usize>,
}

impl Tracks {
    /// Joins `matches` into tracks, each in the order of its nodes. `counts` has each node's keypoints. A
    /// track that reaches two keypoints of one view keeps the stronger.
    pub fn join(counts: &[usize], matches: impl Iterator<Item = [KeypointRef; 2]>) -> Self {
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

        // Each track's length and latest node, and each keypoint with its track and its place in that.
        let (mut tracks, mut members) = (Vec::new(), Vec::new());
        let mut track_of_root = vec![0; parents.len()];
        for (node, &count) in counts.iter().enumerate() {
            for at in (firsts[node]..firsts[node] + count).filter(|&at| is_matched[at]) {
                let root = root(&mut parents, at);
                if root == at {
                    track_of_root[at] = tracks.len();
                    tracks.push((0, usize::MAX));
                }
                let (len, latest) = &mut tracks[track_of_root[root]];
                if std::mem::replace(latest, node) != node {
                    members.push((
                        KeypointRef { node, keypoint: (at - firsts[node]) as u16 },
                        track_of_root[root],
                        *len,
                    ));
                    *len += 1;
                }
            }
        }
        let mut starts = vec![0];
        tracks.iter().enumerate().for_each(|(track, (len, _))| starts.push(starts[track] + len));
        let mut keypoints = vec![KeypointRef { node: 0, keypoint: 0 }; members.len()];
        members.into_iter().for_each(|(own, track, place)| keypoints[starts[track] + place] = own);
        Self { keypoints, starts }
    }

    /// The longest tracks that give each of `nodes` views about `quota` keypoints, in their order. More
    /// add little, since neighbours share their errors.
    pub fn longest(&self, nodes: usize, quota: usize) -> Vec<&[KeypointRef]> {
        let tracks =
            Vec::from_iter(self.starts.windows(2).map(|ends| &self.keypoints[ends[0]..ends[1]]));
        // Tracks of one length are taken by the rank of their first keypoint, and so from all views alike.
        let key = |(track, index): (&&[KeypointRef], u64)| {
            (!track.len() as u64) << 48 | u64::from(track[0].keypoint) << 32 | index
        };
        let mut order = Vec::from_iter(tracks.iter().zip(0..).map(key));
        order.sort_unstable();
        let mut counts = vec![0; nodes];
        let mut is_kept = vec![false; tracks.len()];
        for index in order.into_iter().map(|key| key as u32 as usize) {
            is_kept[index] = tracks[index].iter().any(|own| counts[own.node] < quota);
            tracks[index].iter().for_each(|own| counts[own.node] += usize::from(is_kept[index]));
        }
        tracks
            .into_iter()
            .zip(is_kept)
            .filter_map(|(track, is_kept)| is_kept.then_some(track))
            .collect()
    }
}
