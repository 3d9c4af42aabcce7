//! BundleFusion, and unpacked `.sens` files: a frame folder with an `info.txt`.

use super::SourceError;
use super::calibration::Stated;
use super::folder::Folder;
use super::frame_folder::FrameFolder;
use super::layout::{Layout, Listing};
use super::matrix::{extrinsics_from, lens_from, of_colour_camera};
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Size};
use crate::util::text::{Row, TextError, TextFile, separates};
use std::path::{Path, PathBuf};

pub(super) struct BundleFusion;

fn info_path(folder: &Folder) -> Option<&Path> {
    folder.find("info.txt").or(folder.find("_info.txt"))
}

impl Layout for BundleFusion {
    fn title(&self) -> &'static str {
        "BundleFusion frame folder"
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    /// The name `info.txt` is too common to go by alone.
    fn recognises(&self, folder: &Folder) -> bool {
        let is_ours = |file: TextFile| file.text.to_lowercase().contains("m_calibration");
        FrameFolder.recognises(folder)
            && info_path(folder).is_some_and(|path| TextFile::read(path).map_or(true, is_ours))
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        FrameFolder.frames(folder, warnings)
    }

    fn lenses(&self, folder: &Folder) -> Result<Option<Stated>, SourceError> {
        let Some(path) = info_path(folder) else { return Ok(None) };
        let info = Info(TextFile::read(path)?);
        Ok(Some(Stated {
            depth: Some((info.lens("Depth")?, info.colour_from_depth()?)),
            sizes: [Some(info.size("color")?), Some(info.size("depth")?)],
            ..Stated::lens(info.lens("Color")?, path)
        }))
    }

    fn stated_units(
        &self,
        folder: &Folder,
        _warnings: &mut Vec<String>,
    ) -> Result<Option<(f64, PathBuf)>, SourceError> {
        let units = |path| Info(TextFile::read(path)?).number("m_depthShift");
        info_path(folder).map(|path| Ok((units(path)?, path.to_owned()))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let (Some(poses), Some(path)) = (FrameFolder.reference(folder)?, info_path(folder)) else {
            return Ok(None);
        };
        Ok(Some(of_colour_camera(&poses, &Info(TextFile::read(path)?).colour_from_depth()?)))
    }
}

/// Rows of `key = numbers`.
struct Info(TextFile);

impl Info {
    fn get<T>(
        &self,
        key: &str,
        convert: impl FnOnce(&[f64]) -> Result<T, String>,
    ) -> Result<T, TextError> {
        let mut found = self.0.rows().filter_map(|row| {
            let (name, value) = row.text.split_once('=')?;
            name.trim_matches(separates).eq_ignore_ascii_case(key).then_some((row, value))
        });
        let missing = || self.0.error(format!("has no row `{key} = ...`; add it"));
        let (mut row, value): (Row<'_>, _) = found.next().ok_or_else(missing)?;
        if let Some((again, _)) = found.find(|&(_, other)| other != value) {
            return Err(again.error(format!("gives `{key}` a second value; keep one")));
        }
        row.text = value;
        convert(&row.numbers()?).map_err(|cause| row.error(format!("`{key}` {cause}")))
    }

    fn number(&self, key: &str) -> Result<f64, TextError> {
        self.get(key, |numbers| match numbers {
            &[number] => Ok(number),
            _ => Err("must be one number, with no comma in it".into()),
        })
    }

    fn size(&self, camera: &str) -> Result<Size, TextError> {
        let side = |name| self.number(&format!("m_{camera}{name}")).map(|side| side as usize);
        Ok(Size::new(side("Width")?, side("Height")?))
    }

    fn lens(&self, camera: &str) -> Result<Intrinsics, TextError> {
        self.get(&format!("m_calibration{camera}Intrinsic"), lens_from)
    }

    fn colour_from_depth(&self) -> Result<Pose, TextError> {
        self.get("m_calibrationDepthExtrinsic", extrinsics_from)
    }
}
