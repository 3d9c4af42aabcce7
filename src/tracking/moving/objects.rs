//! Moving things as data: the masked parts of each frame, followed from frame to frame in the world.

use super::blobs::{Blob, blobs};
use crate::geometry::{Pinhole, Pose, Stamp};
use crate::map::{FrameId, Map, MapPose, MaskedFrame};
use crate::tracking::setup::Setup;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::scene_flow::FlowVector;
use nalgebra::{Point3, Vector3};

/// A frame in which less than this share moves is not looked at.
const MIN_SHARE: f32 = 0.004;
/// A thing is reported once it has kept the least speed for this long, its flow has carried it this far, and its box has
/// gone this share of that way. A false mark has a false flow, but stays where it is.
const CONFIRMED_S: f64 = 0.2;
const LEAST_M_PER_S: f64 = 0.1;
const CONFIRMED_M: f64 = 0.06;
const CONFIRMED_SHARE: f64 = 0.4;
/// One that is out of sight is waited for this long, or the second time if it was never reported.
const PATIENCE_S: [f64; 2] = [2.5, 0.1];
/// A part belongs to a thing whose expected box it comes within this of, plus this share of its length,
/// plus this for each second unseen.
const GATE_M: f64 = 0.15;
const LIMB_SHARE: f64 = 0.35;
const GATE_M_PER_S: f64 = 0.5;
/// It does not if it is both slower and larger by this.
const MAX_GROWTH_M: f64 = 0.6;
/// A part that is so many times smaller than its largest is left out of its box. Most are the floor at its feet.
const CRUMB_RATIO: usize = 10;
/// Its velocity is a mean over about this long. Its expected size shrinks in the second time.
const VELOCITY_MEMORY_S: f64 = 0.07;
const SIZE_MEMORY_S: f64 = 2.0;
/// Two things that have been parts of one for this long are one.
const JOINED_S: f64 = 0.5;

/// Something that moves, as far as one frame shows it. All of it is in the frame's world.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct MovingObject {
    /// It lasts while the thing is in sight, and for 2.5 s out of it. A run gives no number twice.
    pub id: u64,
    /// The centre of the box around what is seen of it.
    pub centre_m: [f64; 3],
    /// The box's sides, which lie along the world's axes.
    pub size_m: [f64; 3],
    /// The median velocity of its points.
    pub velocity_m_per_s: [f64; 3],
}

struct Track {
    id: Option<u64>,
    /// The box of all that has been seen of it lately, carried along.
    centre: Point3<f64>,
    size: Vector3<f64>,
    /// The most pixels that it has had lately.
    pixels: f64,
    velocity: Vector3<f64>,
    /// For how long scene flow has measured that, and how far it has carried it.
    measured_s: f64,
    travel: Vector3<f64>,
    /// The centre of what was last seen of it, and how far that has gone.
    seen_centre: Point3<f64>,
    seen_travel: Vector3<f64>,
    /// For how long its flow has had the least speed.
    moving_s: f64,
    last_seen: Stamp,
    /// For how long it has been inside an older one.
    joined_s: f64,
}

impl Track {
    fn new(centre: Point3<f64>, size: Vector3<f64>, now: Stamp) -> Self {
        let [velocity, travel, seen_travel] = [Vector3::zeros(); 3];
        Self {
            id: None,
            centre,
            size,
            pixels: 0.0,
            velocity,
            measured_s: 0.0,
            travel,
            seen_centre: centre,
            seen_travel,
            moving_s: 0.0,
            last_seen: now,
            joined_s: 0.0,
        }
    }

    fn is_confirmed(&self) -> bool {
        self.moving_s >= CONFIRMED_S
            && self.travel.norm() >= CONFIRMED_M
            && self.seen_travel.dot(&self.travel) >= CONFIRMED_SHARE * self.travel.norm_squared()
    }

    /// How far a point lies outside the box in which it is expected, and how far from that box's centre.
    fn distances_m(&self, point: &Point3<f64>, now: Stamp) -> [f64; 2] {
        let unseen_s = now.seconds_since(self.last_seen);
        let offset = point - self.centre - self.velocity * unseen_s;
        let outside = (offset.abs() - self.size / 2.0).sup(&Vector3::zeros());
        [outside.norm() - GATE_M_PER_S * unseen_s, offset.norm()]
    }

    /// Whether a part with this box and speed may be of it.
    fn may_have(&self, centre: &Point3<f64>, size: &Vector3<f64>, speed: f64, now: Stamp) -> bool {
        let [outside_m, _] = self.distances_m(centre, now);
        // The mask trails on what has just been uncovered, which is at rest, and may spill over it.
        let is_left_behind =
            outside_m > 0.0 && speed < LEAST_M_PER_S.min(0.3 * self.velocity.norm());
        let has_spilt = self.id.is_some()
            && (size - self.size).sup(&Vector3::zeros()).norm() > MAX_GROWTH_M
            && speed < 0.7 * self.velocity.norm();
        outside_m < GATE_M + LIMB_SHARE * size.max().max(self.size.max())
            && !is_left_behind
            && !has_spilt
    }

    /// Returns the box of the `parts`, of which the largest is first, as its centre and size.
    fn update(&mut self, parts: &[Blob], now: Stamp, gap_s: f64) -> [Vector3<f64>; 2] {
        let is_main = |own: &Blob| CRUMB_RATIO * own.pixels() >= parts[0].pixels();
        let parts = &parts[..parts.partition_point(is_main)];
        let (centre, size) = Blob::bounds(parts);
        let unseen_s = now.seconds_since(std::mem::replace(&mut self.last_seen, now));
        let (pixels, kept) =
            (parts.iter().map(Blob::pixels).sum::<usize>() as f64, (-gap_s / SIZE_MEMORY_S).exp());
        self.pixels = pixels.max(self.pixels * kept);
        // Where the camera's step is not known well there is no scene flow, and the box must serve.
        let by_box = (unseen_s > 0.0).then(|| (centre - self.seen_centre) / unseen_s);
        let by_flow = Blob::velocity(parts);
        if let Some(velocity) = by_flow.or(by_box.filter(|_| parts.iter().all(|own| !own.has_flow)))
        {
            // The flow of a sliver is held back by what surrounds it, so that counts for little.
            let seen_s = gap_s * pixels / self.pixels;
            self.measured_s += seen_s;
            self.velocity += (velocity - self.velocity)
                * (seen_s / self.measured_s.min(VELOCITY_MEMORY_S)).min(1.0);
        }
        let shift = centre - std::mem::replace(&mut self.seen_centre, centre);
        if let Some(velocity) = by_flow {
            self.moving_s =
                if velocity.norm() > LEAST_M_PER_S { self.moving_s + gap_s } else { 0.0 };
            (self.travel, self.seen_travel) =
                (self.travel + velocity * gap_s, self.seen_travel + shift);
        }
        self.size = size.sup(&(self.size * kept));
        let (carried, slack) = (self.centre + self.velocity * unseen_s, (self.size - size) / 2.0);
        self.centre = carried.sup(&(centre - slack)).inf(&(centre + slack));
        [centre.coords, size]
    }
}

pub(in crate::tracking) struct ObjectTracker<M: Methods> {
    reader: M::Reader,
    grid: Pinhole,
    flow_grid: Pinhole,
    /// The oldest first.
    tracks: Vec<Track>,
    next_id: u64,
    /// The last frame that was looked at, with its stamp and the pose that it had then.
    last: Option<(FrameId, Stamp, MapPose)>,
}

impl<M: Methods> ObjectTracker<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        Ok(Self {
            reader: setup.device.reader()?,
            grid: setup.layout.grids.dense,
            flow_grid: setup.layout.levels[setup.scene_flow_level()].camera,
            tracks: Vec::new(),
            next_id: 0,
            last: None,
        })
    }

    /// The things in a frame, if it is in the `map`. Its scene `flow` comes with the step that seeded it.
    pub fn follow(
        &mut self,
        map: &Map,
        images: &MaskedFrame<M>,
        moving_share: f32,
        flow: Option<(&M::Array<FlowVector>, Pose)>,
    ) -> Result<Vec<MovingObject>> {
        let (frame, now) = (images.label.id, images.label.stamp);
        let Some(pose) = map.pose(frame) else { return Ok(Vec::new()) };
        let Some(last) = self.last.replace((frame, now, pose)) else { return Ok(Vec::new()) };
        match map.pose(last.0).filter(|own| own.segment == pose.segment) {
            Some(moved) => {
                self.move_world(&(moved.world_from_camera * last.2.world_from_camera.inverse()))
            }
            None => self.tracks.clear(),
        }
        self.tracks.retain(|own| {
            now.seconds_since(own.last_seen) <= PATIENCE_S[usize::from(own.id.is_none())]
        });
        let gap_s = now.seconds_since(last.1);
        if moving_share < MIN_SHARE || gap_s <= 0.0 {
            return Ok(Vec::new());
        }
        let odds = M::read(&mut self.reader, &images.mask.pixels)?.to_vec();
        let mut parts = blobs(&self.grid, M::read(&mut self.reader, &images.frame.dense)?, &odds);
        if let Some((flow, previous_from_frame)) =
            flow.filter(|_| !parts.is_empty() && last.0 + 1 == frame)
        {
            let (flow, turn) =
                (M::read(&mut self.reader, flow)?, previous_from_frame.rotation.inverse());
            parts
                .iter_mut()
                .for_each(|own| own.take_flow(&self.flow_grid, flow, &turn.cast(), gap_s as f32));
        }
        parts.iter_mut().for_each(|own| own.move_to(&pose.world_from_camera));
        Ok(self.assign(parts, now, gap_s))
    }

    fn move_world(&mut self, new_from_old: &Pose) {
        for track in &mut self.tracks {
            track.seen_centre = new_from_old * track.seen_centre;
            (track.centre, track.velocity) =
                (new_from_old * track.centre, new_from_old * track.velocity);
        }
    }

    /// Gives each part to the nearest thing that expects it, or to a new one.
    fn assign(&mut self, parts: Vec<Blob>, now: Stamp, gap_s: f64) -> Vec<MovingObject> {
        let mut owned = Vec::from_iter(self.tracks.iter().map(|_| Vec::new()));
        for part in parts {
            let (centre, size) = Blob::bounds(std::slice::from_ref(&part));
            let speed =
                Blob::velocity(std::slice::from_ref(&part)).map_or(f64::INFINITY, |own| own.norm());
            let near = self
                .tracks
                .iter()
                .enumerate()
                .filter(|own| own.1.may_have(&centre, &size, speed, now));
            // One that has been reported goes before one that has not.
            let near = near
                .map(|(at, track)| (track.id.is_none(), track.distances_m(&centre, now)[1], at));
            let nearest = near.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let at = nearest.map_or(self.tracks.len(), |own| own.2);
            if nearest.is_none() {
                self.tracks.push(Track::new(centre, size, now));
                owned.push(Vec::new());
            }
            owned[at].push(part);
        }
        let mut objects = Vec::new();
        for (track, parts) in self.tracks.iter_mut().zip(&owned).filter(|own| !own.1.is_empty()) {
            let [centre, size] = track.update(parts, now, gap_s);
            if track.id.is_none() && track.is_confirmed() {
                self.next_id += 1;
                track.id = Some(self.next_id);
            }
            objects.extend(track.id.map(|id| MovingObject {
                id,
                centre_m: centre.into(),
                size_m: size.into(),
                velocity_m_per_s: track.velocity.into(),
            }));
        }
        self.drop_joined(now, gap_s);
        objects
    }

    /// Limbs that came into view apart turn out to be one body.
    fn drop_joined(&mut self, now: Stamp, gap_s: f64) {
        for at in 0..self.tracks.len() {
            let (older, [own, ..]) = self.tracks.split_at_mut(at) else { continue };
            let holds_it = |other: &&mut Track| {
                other.last_seen == now && other.distances_m(&own.centre, now)[0] < GATE_M
            };
            let host = older.iter_mut().find(holds_it).filter(|_| own.last_seen == now);
            own.joined_s = if host.is_some() { own.joined_s + gap_s } else { 0.0 };
            if let Some(host) = host.filter(|_| own.joined_s >= JOINED_S) {
                host.id = host.id.or(own.id);
            }
        }
        self.tracks.retain(|own| own.joined_s < JOINED_S);
    }
}
