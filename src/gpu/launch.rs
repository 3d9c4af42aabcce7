//! The shape and the arguments of a kernel launch.

use crate::geometry::Size;

/// A kernel's arguments, each a plain value with the layout that the kernel declares.
macro_rules! args {
    ($($value:expr),* $(,)?) => {
        &mut [$(bytemuck::bytes_of(&$value).as_ptr().cast_mut().cast::<std::ffi::c_void>()),*]
    };
}
pub(crate) use args;

/// The shape of a launch.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Launch {
    pub grid: [usize; 3],
    pub block: [usize; 2],
}

impl Launch {
    /// `blocks` blocks of `threads` threads in a row.
    pub fn blocks(blocks: usize, threads: usize) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1] }
    }

    /// A thread for each of `count` items.
    pub fn items(count: usize) -> Self {
        Self::blocks(count.div_ceil(128), 128)
    }

    /// A thread for each pixel, in blocks of 32x8.
    pub fn pixels(size: Size) -> Self {
        Self::tiles(size, [32, 8], [32, 8])
    }

    /// A block of `block` threads for each `tile` of an image.
    pub fn tiles(size: Size, tile: [usize; 2], block: [usize; 2]) -> Self {
        Self { grid: [size.width.div_ceil(tile[0]), size.height.div_ceil(tile[1]), 1], block }
    }
}
