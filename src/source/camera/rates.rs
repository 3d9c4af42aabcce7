//! Notices when a camera delivers too few frames, and names the likely cause.

use super::{CameraReport, Plan, Stream};
use crate::geometry::Stamp;

/// Rates are averaged over this long, so that one stall gives no warning.
const WINDOW_S: f64 = 2.0;
/// The rate of pairs is too low if it is under this fraction of the mode's rate.
const MIN_RATE_FRACTION: f64 = 0.75;
/// The link is blamed if it loses more than this fraction of the mode's rate.
const MAX_LOST_FRACTION: f64 = 0.1;

pub(super) struct LowRate {
    /// The likely cause, and its remedy.
    pub advice: &'static str,
    /// The measured rates, followed by the advice.
    pub warning: String,
}

pub(super) struct RateMonitor {
    /// The rate of the slower of colour and depth.
    nominal_hz: f64,
    /// When the current window began, and the counters at that time.
    window_start: Option<(Stamp, CameraReport)>,
}

impl RateMonitor {
    pub fn new(plan: &Plan) -> Self {
        let nominal_hz = plan.colour().rate_hz.min(plan.depth().rate_hz).into();
        Self { nominal_hz, window_start: None }
    }

    /// Abandons the current window, so that an outage does not count as a low rate.
    pub fn reset(&mut self) {
        self.window_start = None;
    }

    /// Checks the rates if a window ends at `now`.
    pub fn check(&mut self, now: Stamp, report: &CameraReport) -> Option<LowRate> {
        let (began, before) = self.window_start.get_or_insert_with(|| (now, report.clone()));
        let span_s = now.seconds_since(*began);
        if span_s < WINDOW_S {
            return None;
        }
        let rate_hz =
            |count: &dyn Fn(&CameraReport) -> u64| (count(report) - count(before)) as f64 / span_s;
        let pairs_hz = rate_hz(&|report| report.pairs);
        let streams = [Stream::Colour, Stream::Depth];
        let [colour_hz, depth_hz] = streams.map(|s| rate_hz(&|report| report.streams[&s].received));
        let lost_hz = streams.map(|s| rate_hz(&|report| report.streams[&s].missed));
        self.reset();

        let nominal_hz = self.nominal_hz;
        let min_hz = MIN_RATE_FRACTION * nominal_hz;
        if pairs_hz >= min_hz {
            return None;
        }
        let advice = if colour_hz.min(depth_hz) >= min_hz {
            "their capture times do not agree; check the camera's firmware and kernel driver"
        } else if lost_hz[0] + lost_hz[1] > MAX_LOST_FRACTION * nominal_hz {
            "frames are lost on the way; try another port or cable, or a lower `Request::size` or \
             `Request::rate_hz`"
        } else {
            "the light may be too dim for this rate; add light, or fix `Request::colour_exposure`"
        };
        let warning = format!(
            "colour comes at {colour_hz:.0} Hz and depth at {depth_hz:.0} Hz, for {pairs_hz:.0} \
             pairs a second of {nominal_hz}: {advice}"
        );
        Some(LowRate { advice, warning })
    }
}
