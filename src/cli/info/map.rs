//! `info` of a `map.bfmap`, which checks every byte of it.

use bundleflow::pipeline::SavedMap;
use std::collections::BTreeSet;
use std::path::Path;

pub fn describe(path: &Path, json: bool) -> anyhow::Result<()> {
    let map = SavedMap::open(path)?;
    let (size, keyframes, edges) = (map.size(), map.keyframes().len(), map.edge_count());
    let segments = map.keyframes().iter().map(|key| key.segment).collect::<BTreeSet<_>>().len();
    let evicted = keyframes - map.kept_keyframes();
    let object = serde_json::json!({
        "format": "map", "width": size.width, "height": size.height,
        "keyframes": keyframes, "evicted": evicted, "edges": edges, "segments": segments,
    });
    let text = format!(
        "format     map, {size}\nkeyframes  {keyframes}, of which {evicted} evicted\n\
         edges      {edges}\nsegments   {segments}\n"
    );
    crate::cli::print(&if json { format!("{object:#}\n") } else { text })
}
