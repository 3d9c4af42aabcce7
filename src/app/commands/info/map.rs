//! `info` of a `map.bfmap`, which checks every byte of it.

use bundleflow::pipeline::SavedMap;
use std::collections::BTreeMap;
use std::path::Path;

pub fn describe(path: &Path, json: bool) -> anyhow::Result<()> {
    let map = SavedMap::open(path)?;
    let (size, keyframes, edges) = (map.size(), map.keyframes().len(), map.edge_count());
    let mut by_segment = BTreeMap::<usize, usize>::new();
    map.keyframes().iter().for_each(|key| *by_segment.entry(key.segment).or_default() += 1);
    let each = by_segment.iter().map(|(id, count)| format!("number {id} has {count} keyframes"));
    let (segments, each) = (by_segment.len(), each.collect::<Vec<_>>().join(", "));
    let evicted = keyframes - map.kept_keyframes();
    let object = serde_json::json!({
        "format": "map", "width": size.width, "height": size.height,
        "keyframes": keyframes, "evicted": evicted, "edges": edges, "segments": segments,
        "keyframes_by_segment": by_segment,
    });
    let text = format!(
        "format     map, {size}\nkeyframes  {keyframes}, of which {evicted} evicted\n\
         edges      {edges}\nsegments   {segments}: {each}\n"
    );
    crate::app::commands::print(&if json { format!("{object:#}\n") } else { text })
}
