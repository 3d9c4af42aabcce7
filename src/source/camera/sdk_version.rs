//! Checks the version of librealsense against that of the bindings.

use super::CameraError;

/// Fails unless the installed SDK accepts the bindings. Each version is major, minor and patch.
#[doc(hidden)]
pub fn check_sdk(installed: [u32; 3], bindings: [u32; 3]) -> Result<(), CameraError> {
    if installed[0] == bindings[0] && installed[1] >= bindings[1] {
        Ok(())
    } else {
        Err(CameraError::Version { installed: dotted(installed), bindings: dotted(bindings) })
    }
}

pub(super) fn dotted([major, minor, patch]: [u32; 3]) -> String {
    format!("{major}.{minor}.{patch}")
}
