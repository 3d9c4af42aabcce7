//! Starts a viewer, or checks that one is listening. The SDK would only warn, and then block.

use super::RerunError;
use rerun::external::re_build_info::CrateVersion;
use rerun::external::re_uri::{Origin, ProxyUri, Scheme};
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const PROGRAM: &str = "rerun";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// The viewer's first start after installing reads some hundred megabytes.
const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Succeeds if something listens at `uri`.
pub(super) fn reach(uri: &ProxyUri) -> Result<(), RerunError> {
    let connect = || {
        let mut result = Err(io::Error::from(ErrorKind::NotFound));
        let authority = format!("{}:{}", uri.origin.format_host(), uri.origin.port);
        for address in authority.to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        result
    };
    connect().map(drop).map_err(|cause| RerunError::Unreachable { url: uri.to_string(), cause })
}

/// Starts a viewer that listens to this machine only, on a free port. It outlives the process.
pub(super) fn spawn() -> Result<ProxyUri, RerunError> {
    check_version()?;
    if !crate::output::viewing::has_display() {
        return Err(RerunError::NoDisplay);
    }
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|free| free.local_addr());
    let address = free.map_err(failed)?;
    let mut command = Command::new(PROGRAM);
    command.args([format!("--bind={}", address.ip()), format!("--port={}", address.port())]);
    command.args(["--expect-data-soon", "--hide-welcome-screen"]);
    // The viewer would otherwise hold our pipes open, and write across the progress bar.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // The Ctrl-C that ends a run must not close the viewer.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    let mut viewer = command.spawn().map_err(failed)?;
    let began = Instant::now();

    let uri = ProxyUri::new(Origin::from_scheme_and_socket_addr(Scheme::RerunHttp, address));
    while reach(&uri).is_err() {
        if let Some(status) = viewer.try_wait().map_err(failed)? {
            return Err(failed(status));
        }
        if began.elapsed() > START_TIMEOUT {
            let _ = viewer.kill().and_then(|()| viewer.wait());
            return Err(failed(format_args!("no answer in {} s", START_TIMEOUT.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(uri)
}

fn failed(cause: impl ToString) -> RerunError {
    RerunError::ViewerFailed(cause.to_string())
}

fn check_version() -> Result<(), RerunError> {
    let output = match Command::new(PROGRAM).arg("--version").stdin(Stdio::null()).output() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Err(RerunError::NoViewer),
        output => output.map_err(failed)?,
    };
    match CrateVersion::try_parse_from_build_info_string(String::from_utf8_lossy(&output.stdout)) {
        Ok(version) if version.is_compatible_with(rerun::build_info().version) => Ok(()),
        Ok(version) => Err(RerunError::OtherViewer(format!("version {version}"))),
        Err(_) => Err(RerunError::OtherViewer("of no known version".into())),
    }
}
