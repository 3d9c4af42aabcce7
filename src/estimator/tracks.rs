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
        const UNMATCHED: u32 = u32::MAX;
        let mut firsts = vec![0];
        counts.iter().enumerate().for_each(|(node, count)| firsts.push(firsts[node] + count));
        // Union-find, in which a parent is an earlier keypoint. The time goes to touching new memory.
        let mut links = vec![UNMATCHED; firsts[counts.len()]];
        for ends in matches {
            let [a, b] = ends.map(|end| {
                let mut at = firsts[end.node] + usize::from(end.keypoint);
                links[at] = links[at].min(at as u32);
                while links[at] as usize != at {
                    links[at] = links[links[at] as usize];
                    at = links[at] as usize;
                }
                at
            });
            links[a.max(b)] = a.min(b) as u32;
        }

        // Each keypoint's link becomes its track. A track has a length, and its latest node.
        let (mut tracks, mut members) = (Vec::<(u32, u32)>::new(), Vec::new());
        for (node, ends) in (0..).zip(firsts.windows(2)) {
            for at in ends[0]..ends[1] {
                let track = match links[at] {
                    UNMATCHED => continue,
                    parent if parent as usize != at => links[parent as usize],
                    _ => {
                        tracks.push((0, u32::MAX));
                        tracks.len() as u32 - 1
                    }
                };
                links[at] = track;
                let (len, latest) = &mut tracks[track as usize];
                if std::mem::replace(latest, node) != node {
                    members.push((node, (at - ends[0]) as u16, track, *len));
                    *len += 1;
                }
            }
        }
        let mut starts = vec![0];
        for (track, &(len, _)) in tracks.iter().enumerate() {
            starts.push(starts[track] + len as usize);
        }
        let mut keypoints = vec![KeypointRef { node: 0, keypoint: 0 }; members.len()];
        for (node, keypoint, track, place) in members {
            keypoints[starts[track as usize] + place as usize] =
                KeypointRef { node: node as usize, keypoint };
        }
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
