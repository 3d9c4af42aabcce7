//! What to try when a camera opens but delivers nothing.

use super::{Device, Mode, Plan};

pub(super) enum Remedy {
    Reopen,
    /// Reset the hardware, and then reopen.
    Reset,
    /// Reopen with this plan, which has the same sizes and so the same calibration.
    Slower(Plan),
}

/// The remedy after the camera has fallen silent `silences` times without a frame in between.
///
/// USB 2 offers rates that it cannot carry, so there a lower rate comes first. Otherwise a reopening
/// is tried, and then resets and lower rates in turn.
pub(super) fn remedy(
    silences: usize,
    has_delivered: bool,
    plan: &Plan,
    device: &Device,
    may_slow_down: bool,
) -> Remedy {
    let is_link_suspect = device.has_slow_link() && !has_delivered;
    match slower(plan, device) {
        _ if silences.is_multiple_of(2) => Remedy::Reset,
        Some(slower) if may_slow_down && (silences > 1 || is_link_suspect) => {
            Remedy::Slower(slower)
        }
        _ => Remedy::Reopen,
    }
}

/// The plan at the next lower rate that the device offers for all its images.
fn slower(plan: &Plan, device: &Device) -> Option<Plan> {
    let at_rate = |rate_hz| {
        let mode =
            |&mode: &Mode| if mode.stream.is_imu() { mode } else { Mode { rate_hz, ..mode } };
        Plan { modes: plan.modes.iter().map(mode).collect(), ..plan.clone() }
    };
    let rates = device.modes.iter().map(|mode| mode.rate_hz);
    let lower = rates.filter(|&rate_hz| rate_hz < plan.colour().rate_hz);
    let is_offered =
        |&rate_hz: &u32| at_rate(rate_hz).modes.iter().all(|m| device.modes.contains(m));
    lower.filter(is_offered).max().map(at_rate)
}
