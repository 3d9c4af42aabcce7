//! Makes the limits of memory and of file size end the program with a message.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;

#[global_allocator]
static ALLOCATOR: ExitsWhenFull = ExitsWhenFull;

/// The system's allocator. When that refuses, Rust would abort with a byte count and a core dump.
struct ExitsWhenFull;

#[cold]
fn out_of_memory(bytes: usize) -> ! {
    let of_a_run = match super::interrupt::has_run_to_save() {
        true => {
            ". A lower map.max_keyframes helps too. The poses so far are in trajectory_live.txt"
        }
        false => "",
    };
    // Nothing here allocates.
    _ = writeln!(
        std::io::stderr(),
        "error: out of memory, at a request for {} KB; use a smaller input or fewer threads, or \
         allow more memory (`ulimit -v`){of_a_run}",
        bytes.div_ceil(1000)
    );
    // SAFETY: it ends the process without running handlers, which might need memory.
    unsafe { libc::_exit(1) }
}

fn checked(memory: *mut u8, bytes: usize) -> *mut u8 {
    if memory.is_null() { out_of_memory(bytes) } else { memory }
}

// SAFETY: each call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for ExitsWhenFull {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the arguments.
        checked(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller vouches for the arguments.
        checked(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the arguments.
        checked(unsafe { System.realloc(memory, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller vouches for the arguments.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// Makes a write past `ulimit -f` fail as on a full disk, where it would kill the program.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal installs no handler.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN)
    };
}
