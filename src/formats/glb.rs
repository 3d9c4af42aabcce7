//! A textured mesh as binary glTF 2.0. Its material is unlit, since the photos have their own light.

use crate::dense::TexturedMesh;
use serde_json::json;
use std::io::{self, Write};

const FLOAT: u32 = 5126;
const UNSIGNED_INT: u32 = 5125;
const ARRAY_BUFFER: u32 = 34962;
const ELEMENT_ARRAY_BUFFER: u32 = 34963;
const LINEAR: u32 = 9729;
const CLAMP_TO_EDGE: u32 = 33071;

pub fn write(file: &mut dyn Write, mesh: &TexturedMesh, jpeg: &[u8]) -> io::Result<()> {
    let (vertices, triangles) = (&mesh.surface.vertices, &mesh.surface.triangles);
    let parts: [Vec<u8>; 5] = [
        vertices.iter().flat_map(|own| own.position_m).flat_map(f32::to_le_bytes).collect(),
        vertices.iter().flat_map(|own| own.normal).flat_map(f32::to_le_bytes).collect(),
        mesh.coordinates.as_flattened().iter().flat_map(|own| own.to_le_bytes()).collect(),
        triangles.as_flattened().iter().flat_map(|own| own.to_le_bytes()).collect(),
        jpeg.into(),
    ];
    let targets = [
        Some(ARRAY_BUFFER),
        Some(ARRAY_BUFFER),
        Some(ARRAY_BUFFER),
        Some(ELEMENT_ARRAY_BUFFER),
        None,
    ];
    let mut length = 0;
    let views = parts.iter().zip(targets).map(|(part, target)| {
        let mut view = json!({ "buffer": 0, "byteOffset": length, "byteLength": part.len() });
        target.into_iter().for_each(|target| view["target"] = target.into());
        length += part.len();
        view
    });
    let views = Vec::from_iter(views);
    let [min, max] = [f32::min, f32::max].map(|pick| {
        [0, 1, 2].map(|axis| vertices.iter().map(|own| own.position_m[axis]).reduce(pick))
    });
    let document = json!({
        "asset": { "version": "2.0", "generator": "bundleflow" },
        "extensionsUsed": ["KHR_materials_unlit"],
        "scene": 0,
        "scenes": [{ "nodes": [0] }],
        "nodes": [{ "mesh": 0 }],
        "meshes": [{ "primitives": [{
            "attributes": { "POSITION": 0, "NORMAL": 1, "TEXCOORD_0": 2 }, "indices": 3, "material": 0,
        }] }],
        "materials": [{
            "pbrMetallicRoughness": { "baseColorTexture": { "index": 0 }, "metallicFactor": 0.0 },
            "extensions": { "KHR_materials_unlit": {} },
        }],
        "textures": [{ "source": 0, "sampler": 0 }],
        // Mipmaps would mix the charts.
        "samplers": [{ "magFilter": LINEAR, "minFilter": LINEAR, "wrapS": CLAMP_TO_EDGE, "wrapT": CLAMP_TO_EDGE }],
        "images": [{ "bufferView": 4, "mimeType": "image/jpeg" }],
        "accessors": [
            { "bufferView": 0, "componentType": FLOAT, "count": vertices.len(), "type": "VEC3", "min": min, "max": max },
            { "bufferView": 1, "componentType": FLOAT, "count": vertices.len(), "type": "VEC3" },
            { "bufferView": 2, "componentType": FLOAT, "count": vertices.len(), "type": "VEC2" },
            { "bufferView": 3, "componentType": UNSIGNED_INT, "count": 3 * triangles.len(), "type": "SCALAR" },
        ],
        "bufferViews": views,
        "buffers": [{ "byteLength": length }],
    });
    let text = document.to_string().into_bytes();
    if length + text.len() > (u32::MAX - 64) as usize {
        return Err(io::Error::other("a GLB holds at most 4 GiB; decimate the mesh"));
    }
    gltf::Gltf::from_slice(&text).map_err(io::Error::other)?;
    // The writer works out the length.
    let header = gltf::binary::Header { magic: *b"glTF", version: 2, length: 0 };
    let glb = gltf::Glb { header, json: text.into(), bin: Some(parts.concat().into()) };
    glb.to_writer(file).map_err(io::Error::other)
}
