//! `info`: describes a recording or a map. Of a recording, only a few frames are decoded.

mod map;

use crate::app::flags::RecordingFlags;
use crate::app::hints;
use crate::app::terminal::print;
use bundleflow::geometry::{DepthCamera, ImuNoise, Intrinsics, Stamp};
use bundleflow::pipeline::SavedMap;
use bundleflow::source::{self, StreamInfo, StreamKind};
use serde::Serialize;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: RecordingFlags,
}

#[derive(Serialize)]
struct Description {
    format: String,
    camera: Option<String>,
    frames: usize,
    width: usize,
    height: usize,
    depth_width: usize,
    depth_height: usize,
    depth_units_per_metre: Option<f64>,
    depth_units_origin: Option<String>,
    calibration: Option<KnownCalibration>,
    calibration_origin: Option<String>,
    start_s: f64,
    duration_s: f64,
    rate_hz: Option<f64>,
    gaps: Vec<Gap>,
    unpaired_colour: usize,
    unpaired_depth: usize,
    streams: Vec<StreamDescription>,
    reference_poses: usize,
    warnings: Vec<String>,
    has_colour: bool,
    imu: Option<ImuDescription>,
}

#[derive(Serialize)]
struct ImuDescription {
    samples: usize,
    /// Those of `colour_from_imu`.
    translation_m: Option<[f64; 3]>,
    rotation_rad: Option<[f64; 3]>,
    noise: Option<ImuNoise>,
}

/// As in `calibration.toml`, but the depth scale may be unknown.
#[derive(Clone, Copy, Serialize)]
struct KnownCalibration {
    depth_units_per_metre: Option<f64>,
    colour: Intrinsics,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<DepthCamera>,
}

#[derive(Serialize)]
struct Gap {
    after_frame: usize,
    seconds: f64,
}

#[derive(Serialize)]
struct StreamDescription {
    name: String,
    kind: StreamKind,
    width: Option<usize>,
    height: Option<usize>,
    encoding: Option<String>,
    count: Option<usize>,
    rate_hz: Option<f64>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let path = &args.input.recording;
    let is_run = path.join(SavedMap::FILE_NAME).is_file() && path.join("config.toml").is_file();
    if is_run || path.extension().is_some_and(|extension| extension == "bfmap") {
        return map::describe(path, args.json);
    }
    let description = describe(&args.input)?;
    description.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let text = match args.json {
        true => serde_json::to_string_pretty(&description)?,
        false => description.lines().join("\n"),
    };
    print(&(text + "\n"))
}

fn describe(input: &RecordingFlags) -> anyhow::Result<Description> {
    let (mut source, unknown) = input.survey()?;
    let stamps: Vec<_> = std::iter::from_fn(|| source.next_frame()).map(|f| f.stamp).collect();
    let info = hints::source_info(source.info());
    let has_lenses = unknown.lenses.is_none();
    let has_units = unknown.units.is_none();
    let imu = info.imu.map(|imu| ImuDescription {
        samples: source.take_imu(Stamp::from_nanos(i64::MAX)).len(),
        translation_m: imu.colour_from_imu.map(|pose| pose.translation.vector.into()),
        rotation_rad: imu.colour_from_imu.map(|pose| pose.rotation.scaled_axis().into()),
        noise: imu.noise,
    });
    let missing = unknown
        .colour
        .iter()
        .chain(&unknown.units)
        .chain(&unknown.lenses)
        .map(|why| hints::with_flags(&why.to_string()));
    let mut warnings: Vec<_> = missing.chain(info.warnings.clone()).collect();
    let reference = source::reference(&input.recording).unwrap_or_else(|error| {
        warnings.push(format!("the reference poses are unusable: {error}"));
        None
    });
    let (lens_origin, units_origin) = info.origins();
    let [first, last] = [stamps.first(), stamps.last()].map(|at| at.copied().unwrap_or_default());
    let duration_s = last.seconds_since(first);
    let depth = info.calibration.depth_size(info.size);
    Ok(Description {
        format: info.format.clone(),
        camera: info.camera.clone(),
        frames: stamps.len(),
        width: info.size.width,
        height: info.size.height,
        depth_width: depth.width,
        depth_height: depth.height,
        depth_units_per_metre: has_units.then_some(info.calibration.depth_units_per_metre),
        depth_units_origin: has_units.then(|| units_origin.into()),
        calibration: has_lenses.then_some(KnownCalibration {
            depth_units_per_metre: has_units.then_some(info.calibration.depth_units_per_metre),
            colour: info.calibration.colour,
            depth: info.calibration.depth,
        }),
        calibration_origin: has_lenses.then(|| lens_origin.into()),
        start_s: first.nanos as f64 / 1e9,
        duration_s,
        rate_hz: (duration_s > 0.0).then(|| (stamps.len() - 1) as f64 / duration_s),
        gaps: gaps(&stamps),
        unpaired_colour: info.unpaired[0],
        unpaired_depth: info.unpaired[1],
        streams: info.streams.into_iter().map(StreamDescription::from).collect(),
        reference_poses: reference.map_or(0, |reference| reference.poses().len()),
        warnings,
        has_colour: info.has_colour,
        imu,
    })
}

fn gaps(stamps: &[Stamp]) -> Vec<Gap> {
    let steps: Vec<_> = stamps.windows(2).map(|two| two[1].seconds_since(two[0])).collect();
    let mut sorted = steps.clone();
    sorted.sort_by(f64::total_cmp);
    let median = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or_default();
    let long = steps
        .into_iter()
        .enumerate()
        .filter(|&(_, step)| step > bundleflow::eval::GAP_IN_STEPS * median);
    long.map(|(after_frame, seconds)| Gap { after_frame, seconds }).collect()
}

impl From<StreamInfo> for StreamDescription {
    fn from(StreamInfo { name, kind, size, encoding, count, rate_hz, .. }: StreamInfo) -> Self {
        let (width, height) = size.map(|size| (size.width, size.height)).unzip();
        Self { name, kind, width, height, encoding, count, rate_hz }
    }
}

/// Rounds to six decimals, and prints no trailing zeros.
fn number(value: f64) -> String {
    ((value * 1e6).round() / 1e6 + 0.0).to_string()
}

fn numbers(values: &[f64]) -> String {
    values.iter().map(|&value| number(value)).collect::<Vec<_>>().join(", ")
}

fn transform(translation_m: &[f64], rotation_rad: &[f64]) -> String {
    format!("translation {} m; rotation {} rad", numbers(translation_m), numbers(rotation_rad))
}

fn lens(lens: &Intrinsics) -> String {
    let [fx, fy, cx, cy] = [lens.fx, lens.fy, lens.cx, lens.cy].map(number);
    let distortion = match (lens.is_pinhole(), lens.denominator) {
        (true, _) => "no distortion".into(),
        (_, [0.0, 0.0, 0.0]) => format!("{:?} {}", lens.model, numbers(&lens.distortion)),
        _ => format!("rational {} over {}", numbers(&lens.distortion), numbers(&lens.denominator)),
    };
    format!("fx {fx}, fy {fy}, cx {cx}, cy {cy}; {distortion}")
}

impl Description {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        let mut line = |name: &str, text: &str| lines.push(format!("{name:<14}{text}"));
        let rate = |rate_hz: Option<f64>| rate_hz.map(|rate| format!("{rate:.2} Hz"));
        let join =
            |parts: &[Option<String>]| Vec::from_iter(parts.iter().flatten().cloned()).join(", ");

        line("format", &self.format);
        if let Some(camera) = &self.camera {
            line("camera", camera);
        }
        let Self { frames, width, height, duration_s, .. } = self;
        let span = format!("{frames} of {width}x{height} in {duration_s:.2} s");
        line("frames", &join(&[Some(span), rate(self.rate_hz)]));
        if !self.has_colour {
            line("colour", "none, so it cannot be tracked");
        }
        let longest = self.gaps.iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let gaps = longest.map_or("none".into(), |Gap { after_frame, seconds }| {
            format!("{}; the longest is {seconds:.3} s, after frame {after_frame}", self.gaps.len())
        });
        line("gaps", &gaps);
        match (self.unpaired_colour, self.unpaired_depth) {
            (0, 0) => line("unpaired", "none"),
            (colour, depth) => {
                line("unpaired", &format!("{colour} colour and {depth} depth images"))
            }
        }
        for stream in &self.streams {
            let size =
                stream.width.zip(stream.height).map(|(width, height)| format!("{width}x{height}"));
            let count = stream.count.map(|count| format!("{count} in all"));
            let facts = join(&[size, stream.encoding.clone(), count, rate(stream.rate_hz)]);
            line("stream", &format!("{}: {facts}", stream.name));
        }
        let units = self.depth_units_per_metre.map(number).zip(self.depth_units_origin.as_ref());
        let units = units.map(|(units, origin)| format!("{units} units a metre, from {origin}"));
        line("depth scale", units.as_deref().unwrap_or("unknown"));
        match self.calibration.zip(self.calibration_origin.as_ref()) {
            None => line("calibration", "unknown"),
            Some((calibration, origin)) => {
                line("calibration", &format!("from {origin}"));
                line("  colour", &lens(&calibration.colour));
                let depth = calibration.depth.map(|depth| lens(&depth.intrinsics));
                line("  depth", depth.as_deref().unwrap_or("registered to colour"));
                if let Some(depth) = calibration.depth {
                    line("  to colour", &transform(&depth.translation_m, &depth.rotation_rad));
                }
            }
        }
        if let Some(ImuDescription { samples, translation_m, rotation_rad, .. }) = &self.imu {
            line("imu", &format!("{samples} samples"));
            let pose = translation_m.zip(*rotation_rad).map(|(t, r)| transform(&t, &r));
            line("  to colour", pose.as_deref().unwrap_or("unknown"));
        }
        match self.reference_poses {
            0 => line("reference", "none"),
            poses => line("reference", &format!("{poses} poses")),
        }
        lines
    }
}
