//! BundleFusion, and unpacked `.sens` files: the 7-Scenes layout with an `info.txt`.

use super::common::folder::Folder;
use super::common::layout::{Layout, Listing};
use super::common::matrix::{extrinsics_from, intrinsics_from};
use super::seven_scenes::SevenScenes;
use crate::eval::Trajectory;
use crate::geometry::{Intrinsics, Pose, Size};
use crate::source::SourceError;
use crate::source::calibration::StatedLenses;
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

    /// The name `info.txt` is common, so the file must also hold a calibration.
    fn recognises(&self, folder: &Folder) -> bool {
        let has_calibration = |file: TextFile| file.text.to_lowercase().contains("m_calibration");
        SevenScenes.recognises(folder)
            && info_path(folder)
                .is_some_and(|path| TextFile::read(path).map_or(true, has_calibration))
    }

    fn frames(&self, folder: &Folder, warnings: &mut Vec<String>) -> Result<Listing, SourceError> {
        SevenScenes.frames(folder, warnings)
    }

    fn depth_units_per_metre(&self) -> f64 {
        1000.0
    }

    fn stated_lenses(&self, folder: &Folder) -> Result<Option<StatedLenses>, SourceError> {
        let Some(path) = info_path(folder) else { return Ok(None) };
        let info = InfoFile(TextFile::read(path)?);
        Ok(Some(StatedLenses {
            depth: Some((info.intrinsics("Depth")?, info.colour_from_depth()?)),
            colour_size: Some(info.size("color")?),
            depth_size: Some(info.size("depth")?),
            ..StatedLenses::colour_only(info.intrinsics("Color")?, path)
        }))
    }

    fn stated_depth_scale(&self, folder: &Folder) -> Result<Option<(f64, PathBuf)>, SourceError> {
        let units = |path| InfoFile(TextFile::read(path)?).number("m_depthShift");
        info_path(folder).map(|path| Ok((units(path)?, path.to_owned()))).transpose()
    }

    fn reference(&self, folder: &Folder) -> Result<Option<Trajectory>, SourceError> {
        let (Some(poses), Some(path)) = (SevenScenes.reference(folder)?, info_path(folder)) else {
            return Ok(None);
        };
        let colour_from_depth = InfoFile(TextFile::read(path)?).colour_from_depth()?;
        Ok(Some(poses.of_attached(&colour_from_depth.inverse())))
    }
}

/// An `info.txt`, whose rows are `key = numbers`.
struct InfoFile(TextFile);

impl InfoFile {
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

    fn intrinsics(&self, camera: &str) -> Result<Intrinsics, TextError> {
        self.get(&format!("m_calibration{camera}Intrinsic"), intrinsics_from)
    }

    fn colour_from_depth(&self) -> Result<Pose, TextError> {
        self.get("m_calibrationDepthExtrinsic", extrinsics_from)
    }
}
