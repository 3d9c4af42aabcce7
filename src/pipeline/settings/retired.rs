//! Keys that were once settings. Files, assignments and changes that name them are still read.

use super::SettingsError;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use toml::Value;

/// `docs/compatibility.md` says how to add one.
const RETIRED: &[Retired] = &[
    ignored("verify.dense_floor_m", DERIVED),
    ignored("align.max_gap_m", DERIVED),
    ignored("align.depth_range_m", LEARNT),
    ignored("map.pair_error_m", LEARNT),
    ignored("map.pair_error_share", LEARNT),
    ignored("shutter.memory_frames", WINDOW),
    ignored("map.fused_frames", WINDOW),
    ignored("map.submap_frames", WINDOW),
    ignored("map.solved_keyframes", WINDOW),
    ignored("map.polish_iterations", WINDOW),
    ignored("map.solve_delay_frames", WINDOW),
    ignored("map.edges_per_delay_frame", WINDOW),
    ignored("tracking.searched_keyframes", INDEX),
    ignored("tracking.min_votes", INDEX),
    ignored("map.max_drift_share", LOOPS),
    ignored("motion.witness_interval_s", SPAN),
    ignored("motion.witness_span_s", SPAN),
    ignored("shutter.max_gap_s", FIXED),
    ignored("shutter.lead_share", FIXED),
    ignored("align.coarse_iterations", FIXED),
    ignored("align.fine_iterations", FIXED),
    ignored("align.cauchy_sigmas", FIXED),
    ignored("align.intensity_sigma", FIXED),
    ignored("motion.skew_s", FIXED),
    ignored("motion.memory", FIXED),
    ignored("motion.spread", FIXED),
    ignored("motion.seen_through_odds", FIXED),
    ignored("motion.seen_still_odds", FIXED),
    ignored("motion.flow_moving_odds", FIXED),
    ignored("motion.flow_still_odds", FIXED),
    ignored("tracking.crowd_share", FIXED),
    ignored("tracking.min_dense_overlap", FIXED),
    ignored("tracking.min_dense_fit", FIXED),
    ignored("tracking.flow_below_inliers", FIXED),
    ignored("tracking.min_flow_inliers", FIXED),
    ignored("tracking.flow_seed_share", FIXED),
    ignored("map.revisit_frames", FIXED),
    ignored("map.revisit_inlier_share", FIXED),
    ignored("map.crowd_error_m", FIXED),
    ignored("map.crowd_error_s", FIXED),
];

const DERIVED: &str = "it follows from `verify.gate_floor_m`";
const LEARNT: &str = "a run learns its camera's noise and bias";
const WINDOW: &str = "windows of keyframes and landmarks have replaced what it steered";
const INDEX: &str = "places are found by an index of the whole map";
const LOOPS: &str = "a loop is tested against the covariances";
const SPAN: &str = "the reference frames follow from `motion.settle_s`";
const FIXED: &str = "one value serves every camera";

const fn ignored(key: &'static str, reason: &'static str) -> Retired {
    Retired { key, fate: Fate::Ignored(reason) }
}

struct Retired {
    key: &'static str,
    fate: Fate,
}

#[allow(dead_code, reason = "a kind of retirement stays even while no key has it")]
enum Fate {
    /// Another key has its meaning. `convert` gives none for a value of the wrong type.
    Replaced { by: &'static str, convert: fn(&Value) -> Option<Value> },
    /// It has no effect, for this reason.
    Ignored(&'static str),
}

fn find(key: &str) -> Option<&'static Retired> {
    #[cfg(test)]
    if let Some(retired) = tests::RETIRED.iter().find(|retired| retired.key == key) {
        return Some(retired);
    }
    RETIRED.iter().find(|retired| retired.key == key)
}

/// The key that has the meaning of `key` today: itself, unless it has retired.
pub(super) fn current_key(key: &str) -> Option<&str> {
    match find(key).map(|retired| &retired.fate) {
        None => Some(key),
        Some(Fate::Replaced { by, .. }) => current_key(by),
        Some(Fate::Ignored(_)) => None,
    }
}

/// Restates an assignment in today's keys. One that has no effect is dropped with a warning.
pub(super) fn translate(
    key: String,
    value: Value,
) -> Result<Option<(String, Value)>, SettingsError> {
    let Some(retired) = find(&key) else { return Ok(Some((key, value))) };
    match retired.fate {
        Fate::Replaced { by, convert } => {
            let converted = convert(&value).ok_or_else(|| {
                SettingsError::unusable(
                    &key,
                    format!("{value} cannot be converted; set `{by}` instead"),
                )
            })?;
            translate(by.into(), converted)
        }
        Fate::Ignored(reason) => {
            warn_once(retired.key, reason);
            Ok(None)
        }
    }
}

/// Warns once in a process, since settings are read and validated several times for one run.
fn warn_once(key: &'static str, reason: &str) {
    static WARNED: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    if WARNED.lock().insert(key) {
        tracing::warn!("the setting `{key}` is retired and has no effect: {reason}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Settings;
    use crate::util::settings::DEFAULTS;
    use std::sync::Arc;

    pub(super) const RETIRED: &[Retired] = &[
        Retired {
            key: "old.max_ratio_percent",
            fate: Fate::Replaced {
                by: "matching.max_ratio",
                convert: |percent| Some((percent.as_integer()? as f64 / 100.0).into()),
            },
        },
        Retired {
            key: "matching.older_percent",
            fate: Fate::Replaced {
                by: "old.max_ratio_percent",
                convert: |same| Some(same.clone()),
            },
        },
        Retired { key: "sift.old_blur", fate: Fate::Ignored("the blur is now measured") },
    ];

    /// The settings at the end of a run that is given `assignment` directly, in a file, and in a change.
    fn in_every_way(assignment: &str) -> [Settings; 3] {
        let [mut set, mut file, mut change] = <[Settings; 3]>::default();
        set.set(&[assignment]).unwrap();
        file.merge_text(assignment).unwrap();
        change
            .merge_text(&format!("[[change]]\nfrom_frame = 5\nset = [\"{assignment}\"]"))
            .unwrap();
        [set, file, change.at_the_end().unwrap()]
    }

    #[test]
    fn a_replaced_key_sets_its_successor() {
        let mut expected = Settings::default();
        expected.matching.max_ratio = 0.65;
        for assignment in ["old.max_ratio_percent=65", "matching.older_percent=65"] {
            assert_eq!(in_every_way(assignment).to_vec(), vec![expected.clone(); 3]);
        }
        let refusal = |assignment| Settings::default().set(&[assignment]).unwrap_err().to_string();
        assert!(refusal("old.max_ratio_percent=true").contains("set `matching.max_ratio` instead"));
        assert!(refusal("old.max_ratio_percent=900").contains("`matching.max_ratio` is 9"));
    }

    #[test]
    fn an_ignored_key_changes_nothing_and_warns_once() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let writer = Arc::new(log.reopen().unwrap());
        let subscriber = tracing_subscriber::fmt().with_writer(writer).finish();
        let settings =
            tracing::subscriber::with_default(subscriber, || in_every_way("sift.old_blur=2"));
        assert_eq!(settings, <[Settings; 3]>::default());
        let log = std::fs::read_to_string(log.path()).unwrap();
        assert_eq!(log.lines().count(), 1, "{log}");
        assert!(log.contains("WARN"), "{log}");
        assert!(
            log.contains("`sift.old_blur` is retired and has no effect: the blur is now"),
            "{log}"
        );
    }

    #[test]
    fn retired_keys_are_no_settings_and_their_successors_are() {
        let is_setting = |key: &str| {
            let (table, field) = key.split_once('.').unwrap();
            DEFAULTS.get(table).is_some_and(|table| table.get(field).is_some())
        };
        for Retired { key, .. } in super::RETIRED.iter().chain(RETIRED) {
            assert!(!is_setting(key), "`{key}` is still in config/default.toml");
            assert!(current_key(key).is_none_or(is_setting), "`{key}` leads to no setting");
        }
    }
}
