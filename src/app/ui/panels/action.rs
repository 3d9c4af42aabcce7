//! What a panel asks the application to do.

use crate::app::job::Input;
use bundleflow::pipeline::Settings;

pub enum Action {
    /// Show the frame at this position in the recording.
    Seek(usize),
    /// Open the settings panel at this key.
    Edit(&'static str),
    /// Run the same input again with these settings.
    Retry(Box<Settings>),
    Open(Input),
}
