//! `info` for a `map.bfmap`. Opening the file verifies all of it.

use crate::app::terminal::print;
use bundleflow::pipeline::SavedMap;
use std::collections::BTreeMap;
use std::path::Path;

pub fn describe(path: &Path, json: bool) -> anyhow::Result<()> {
    let map = SavedMap::open(path)?;
    let size = map.size();
    let keyframes = map.keyframes().len();
    let edges = map.edge_count();
    let mut by_segment = BTreeMap::<usize, usize>::new();
    map.keyframes().iter().for_each(|key| *by_segment.entry(key.segment).or_default() += 1);
    let each = by_segment.iter().map(|(id, count)| format!("number {id} has {count} keyframes"));
    let each = each.collect::<Vec<_>>().join(", ");
    let segments = by_segment.len();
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
    print(&if json { format!("{object:#}\n") } else { text })
}
