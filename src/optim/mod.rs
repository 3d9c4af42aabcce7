//! Least squares over poses. It knows no images and owns no threads.

mod quadratic;

pub(crate) use quadratic::Quadratic;
