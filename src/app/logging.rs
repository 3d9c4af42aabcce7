//! Prints the library's `tracing` events on standard error, as chosen by `BUNDLEFLOW_LOG`.

use super::usage::BadUsage;
use anyhow::Context as _;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const VARIABLE: &str = "BUNDLEFLOW_LOG";
const OUR_TARGET: &str = env!("CARGO_CRATE_NAME");

/// Installs the process's subscriber.
pub fn install() -> anyhow::Result<()> {
    let directives = std::env::var_os(VARIABLE).unwrap_or_default();
    let filter = parse_filter(&directives.to_string_lossy())?;
    let subscriber = subscriber(filter, |line| eprintln!("{line}"));
    tracing::subscriber::set_global_default(subscriber).context("cannot set up logging")
}

/// A bare level applies to this crate alone, since Rerun and the window's toolkit log a lot.
/// The parser of `Targets` is not used, because it takes a misspelt level for a module's name.
fn parse_filter(directives: &str) -> Result<Targets, BadUsage> {
    let mut filter = Targets::new().with_target(OUR_TARGET, Level::WARN);
    for directive in directives.split(',').map(str::trim).filter(|text| !text.is_empty()) {
        let (target, level) = directive.split_once('=').unwrap_or((OUR_TARGET, directive));
        match level.parse::<LevelFilter>() {
            Ok(parsed) if !level.is_empty() => filter = filter.with_target(target, parsed),
            _ => {
                return Err(BadUsage(format!(
                    "{VARIABLE}: `{directive}` names no level; give off, error, warn, info, debug \
                     or trace, alone or after a module, as in {OUR_TARGET}::pipeline=debug"
                )));
            }
        }
    }
    Ok(filter)
}

fn subscriber(
    filter: Targets,
    print: impl Fn(&str) + Send + Sync + 'static,
) -> impl Subscriber + Send + Sync {
    tracing_subscriber::registry().with(PlainLines(print)).with(filter)
}

/// Formats an event like the program's own messages: `warning: text key=value`.
struct PlainLines<F>(F);

impl<S: Subscriber, F: Fn(&str) + 'static> Layer<S> for PlainLines<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            Level::DEBUG => "debug",
            Level::TRACE => "trace",
        };
        let mut line = format!("{level}: ");
        // If a value's `Display` fails, the line so far is still printed.
        _ = DefaultFields::new().format_fields(Writer::new(&mut line), event);
        (self.0)(&line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_with(directives: &str) -> Vec<String> {
        let (sender, lines) = crossbeam::channel::unbounded();
        let print = move |line: &str| sender.send(line.to_owned()).unwrap();
        tracing::subscriber::with_default(
            subscriber(parse_filter(directives).unwrap(), print),
            || {
                tracing::warn!(target: "bundleflow::util", "retired");
                tracing::debug!(target: "bundleflow::pipeline", keyframes = 3, "solved");
                tracing::trace!(target: "bundleflow::pipeline", "tracked");
                tracing::warn!(target: "re_sdk", "foreign");
            },
        );
        lines.try_iter().collect()
    }

    #[test]
    fn our_warnings_show_by_default_and_directives_choose_the_rest() {
        let with_debug = ["warning: retired", "debug: solved keyframes=3"];
        assert_eq!(lines_with(""), ["warning: retired"]);
        assert_eq!(lines_with("debug"), with_debug);
        assert_eq!(lines_with("bundleflow::pipeline=debug"), with_debug);
        assert_eq!(lines_with("off, re_sdk=warn"), ["warning: foreign"]);
    }

    #[test]
    fn a_misspelt_level_is_refused() {
        for directive in ["verbose", "bundleflow=loud", "bundleflow="] {
            let error = parse_filter(&format!("info,{directive}")).unwrap_err().to_string();
            assert!(error.starts_with(&format!("BUNDLEFLOW_LOG: `{directive}` names no level")));
        }
    }
}
