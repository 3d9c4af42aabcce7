//! How far matches miss under a motion.

use super::Verifier;
use crate::geometry::Rigid;
use crate::vision::frame::Keypoint;
use crate::vision::pair::Match;
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable};

#[derive(Debug, Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Miss {
    /// The angle across the target's ray. It is infinite for a point behind the camera.
    pub across_rad: f32,
    /// How much deeper the motion puts the point than the target has it.
    pub along_m: f32,
}

impl Verifier {
    /// The miss of each of `matches`, which index these keypoints of a source and a target.
    pub fn misses(
        &self,
        target_from_source: &Rigid,
        keypoints: [&[Keypoint]; 2],
        matches: &[Match],
    ) -> Vec<Miss> {
        let (camera, mut misses) = (&self.grids.full, vec![Miss::zeroed(); matches.len()]);
        on_simd!(simd => for (chunk, out) in matches.chunks(LANES).zip(misses.chunks_mut(LANES)) {
            let [[x, y, depth_m], [to_x, to_y, to_m]] = Match::gather_ends(simd, keypoints, chunk);
            let point = Points::unprojected(camera, [x, y], depth_m).transformed(target_from_source);
            let [x, y] = point.projected(camera);
            let across_rad = ((x - to_x) * (x - to_x) + (y - to_y) * (y - to_y)).sqrt() / camera.fx;
            let across_rad = point.z.simd_gt(0.0).select(across_rad, simd.floats(f32::INFINITY));
            store(bytemuck::cast(records([across_rad, point.z - to_m])), out);
        });
        misses
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Pose;
    use crate::synth::Scene;
    use crate::vision::{device::Cpu, testing::Rig};

    #[test]
    fn each_match_misses_by_its_own_ends() {
        let verifier = Rig::new(&Cpu, Scene::room()).setup.verifier();
        let (x, y) = (verifier.grids.full.cx, verifier.grids.full.cy);
        let source = Vec::from_iter((0..19).map(|at| Keypoint {
            x,
            y,
            depth_m: 0.5 + at as f32,
            scale_px: 1.0,
        }));
        let target = [Keypoint { x: x + 3.0, y: y - 4.0, depth_m: 2.0, scale_px: 1.0 }];
        let matches =
            Vec::from_iter((0..19).rev().map(|source| Match { source, target: 0, inlier: 0 }));
        let ahead = Pose::translation(0.0, 0.0, -1.0).into();
        let expected = matches.iter().map(|found| Miss {
            across_rad: if found.source == 0 {
                f32::INFINITY
            } else {
                5.0 / verifier.grids.full.fx
            },
            along_m: f32::from(found.source) - 2.5,
        });
        assert_eq!(verifier.misses(&ahead, [&source, &target], &matches), Vec::from_iter(expected));
        assert!(verifier.misses(&ahead, [&[], &[]], &[]).is_empty());
    }
}
