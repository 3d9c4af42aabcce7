//! Joining two saved maps: each keyframe of the second looks for its place in the first, as a lost
//! frame would, and the loops that hold are closed in one pose graph.

use crate::estimator::{GraphSnapshot, KeyframeGraph, PairConditions, pair_edge};
use crate::loop_closure::{
    KeyframeIndex, LoopCloser, MAX_SCORED, merge_at, optimise_and_find_false_edges,
};
use crate::map::{Edge, KeyframeId, LocatedFrame, Map, MapSettings, MaskedFrame};
use crate::tracking::matching::slips::add_second_fits;
use crate::tracking::pair::{Pair, correspondences};
use crate::tracking::saved_map::{InitialMap, MapSnapshot};
use crate::tracking::setup::Setup;
use crate::vision::align::{Align, Problem};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::matching::MatchPairs;
use std::cmp::Reverse;

/// How many of the strongest edges have a say in where a segment is placed.
const VOTING_EDGES: usize = 256;

/// Joins the keyframes from `first_of_second` on to those before. Returns the map, and how many edges
/// lead from the one part to the other.
pub(crate) fn join<M: Methods>(
    setup: &Setup<M>,
    InitialMap { mut map, labels, sensor, keyframes }: InitialMap<M>,
    first_of_second: KeyframeId,
) -> Result<(MapSnapshot<M>, usize)> {
    let settings = &setup.settings.map;
    let mut finder = PlaceFinder::new(setup)?;
    finder.index.update(keyframes.range(..first_of_second).map(|(&key, images)| {
        (key, Some(LocatedFrame { images: images.clone(), pose: map.keyframes()[key].pose }))
    }))?;
    let mut loops = LoopCloser::default();
    let found = keyframes.range(first_of_second..).map(|(_, source)| finder.edges(source));
    let found = found.collect::<Result<Vec<_>>>()?;
    found.iter().for_each(|edges| loops.study(&map, settings, edges));
    let accept = |edges| loops.accept_between_maps(&map, settings, edges);
    let mut accepted = Vec::from_iter(found.into_iter().flat_map(accept));

    // The edge that most others agree with places a segment, and the rest are then tested as loops.
    accepted.sort_by_cached_key(|edge| Reverse(edge.inliers));
    let strongest = accepted[..accepted.len().min(VOTING_EDGES)].to_vec();
    accepted.sort_by_cached_key(|edge| {
        Reverse(
            strongest
                .iter()
                .filter(|other| agree(&map, settings, edge, other) == Some(true))
                .count(),
        )
    });
    for edge in accepted {
        if let Some((own, implied)) = map.pose(edge.source).zip(map.pose_implied_by(&edge)) {
            merge_at(&mut map, own, implied);
            map.connect([edge.source, edge.target], edge);
        }
    }
    let mut graph = KeyframeGraph::of(&map, &Vec::from_iter(map.movable()));
    let false_edges = optimise_and_find_false_edges(&mut graph.graph, settings);
    graph.apply(&mut map);
    loops.prune(&mut map, &false_edges);

    let is_joint = |edge: &&Edge| edge.target < first_of_second && edge.source >= first_of_second;
    let joints = map.edges().filter(is_joint).count();
    let graph = GraphSnapshot::of(&map, &setup.camera(None), &labels.stamps);
    Ok((MapSnapshot { graph, sensor, images: keyframes }, joints))
}

/// Whether `other` is met if its source is placed by `edge`. It is `None` for unrelated segments.
fn agree(map: &Map, settings: &MapSettings, edge: &Edge, other: &Edge) -> Option<bool> {
    let source_from_other = map.pose(edge.source)?.between(&map.pose(other.source)?)?;
    Some(map.agrees(
        other,
        &map.pose_implied_by(edge)?.compose(&source_from_other),
        settings.max_misfit_m,
    ))
}

struct PlaceFinder<'a, M: Methods> {
    setup: &'a Setup<M>,
    index: KeyframeIndex<M>,
    matcher: M::Matcher,
    aligner: M::Aligner,
    reader: M::Reader,
}

impl<'a, M: Methods> PlaceFinder<'a, M> {
    fn new(setup: &'a Setup<M>) -> Result<Self> {
        let capacity = setup.settings.tracking.max_pairs().max(MAX_SCORED);
        Ok(Self {
            setup,
            index: KeyframeIndex::new(&setup.device, setup.layout.grids)?,
            matcher: setup.matcher(capacity)?,
            aligner: setup.aligner(1)?,
            reader: setup.device.reader()?,
        })
    }

    /// The verified and refined pairs of `source` with the keyframes of the index.
    fn edges(&mut self, source: &MaskedFrame<M>) -> Result<Vec<Edge>> {
        let settings = &self.setup.settings;
        let limits = settings.tracking.search_limits();
        let targets =
            self.index.candidates(&limits, &mut self.matcher, &source.frame, None, false)?;
        let views: Vec<_> = targets.iter().map(MaskedFrame::view).collect();
        let results = targets.iter().zip(self.matcher.run(source.view(), &views)?);
        let verified = |(target, result)| Pair::verified(target, result, &settings.verify);
        let mut pairs = Vec::from_iter(results.map(verified));
        add_second_fits(&self.setup.verifier(), &mut self.reader, source, &mut pairs, |_| true)?;
        let mut edges = Vec::new();
        for pair @ Pair { target, result, .. } in &pairs {
            let Some(target_from_source) = pair.target_from_source else { continue };
            let problem = Problem {
                target: target.view(),
                target_from_source,
                correspondences: &correspondences(
                    &pair.inliers,
                    &source.frame.found,
                    &target.frame.found,
                ),
                dense: settings.tracking.dense.into(),
                depth_noise: settings.noise.depth(),
            };
            let alignment = &self.aligner.run(source.view(), &[problem])?[0];
            let conditions =
                PairConditions { gap_s: f64::INFINITY, dynamic_ratio: 0.0, staleness_m: 0.0 };
            let mut edge =
                pair_edge([source.label.id, target.label.id], None, alignment, conditions);
            settings.note_verification(&mut edge, pair.inliers.len(), &result.dense);
            edges.push(edge);
        }
        Ok(edges)
    }
}
