//! Draws meshes with OpenGL, shaded and with a depth buffer. Back faces are left out, so that a room can
//! be looked into from outside.

use super::orbit::Eye;
use crate::app::ui::model::dense::{Mesh, ShadedVertex};
use eframe::egui::{Id, PaintCallback, Painter, Rect};
use eframe::egui_glow::{CallbackFn, ShaderVersion};
use eframe::glow::{self, HasContext};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// A surface is well covered once so many frames have seen it.
pub const WELL_COVERED_FRAMES: f32 = 12.0;
const ATTRIBUTES: [(&str, i32, u32, usize); 3] = [
    ("position", 3, glow::FLOAT, std::mem::offset_of!(ShadedVertex, position_m)),
    ("normal", 3, glow::BYTE, std::mem::offset_of!(ShadedVertex, normal)),
    ("colour", 4, glow::UNSIGNED_BYTE, std::mem::offset_of!(ShadedVertex, colour)),
];
const VERTEX_SHADER: &str = "
uniform mat4 eye_from_world;
uniform mat4 clip_from_eye;
uniform float covered_share;
in vec3 position;
in vec3 normal;
in vec4 colour;
out vec3 shade;
void main() {
    gl_Position = clip_from_eye * eye_from_world * vec4(position, 1.0);
    float light = max(dot(mat3(eye_from_world) * normal, normalize(vec3(-0.3, -0.6, -0.75))), 0.0);
    vec3 own = colour.rgb * (0.72 + 0.43 * light);
    if (covered_share > 0.0) {
        vec3 grey = vec3(0.45 + 0.35 * dot(colour.rgb, vec3(0.33)));
        own = mix(vec3(1.0, 0.35, 0.05), grey, min(colour.a / covered_share, 1.0)) * (0.55 + 0.55 * light);
    }
    shade = own;
}";
const FRAGMENT_SHADER: &str = "
in vec3 shade;
out vec4 pixel;
void main() {
    pixel = vec4(shade, 1.0);
}";

struct Uploaded {
    mesh: Arc<Mesh>,
    array: glow::VertexArray,
    buffers: [glow::Buffer; 2],
}

/// What is on the graphics card. There is one for a window, and it goes with that.
#[derive(Default)]
struct Renderer {
    program: Option<Result<glow::Program, String>>,
    /// By the address of each mesh.
    uploaded: HashMap<usize, Uploaded>,
}

/// Returns why meshes cannot be drawn, once that is known.
pub fn paint(
    painter: &Painter,
    rect: Rect,
    eye: &Eye,
    meshes: Vec<Arc<Mesh>>,
    shows_coverage: bool,
) -> Option<String> {
    let renderer = painter
        .ctx()
        .data_mut(|data| data.get_temp_mut_or_default::<Arc<Mutex<Renderer>>>(Id::NULL).clone());
    let failure = renderer.lock().program.clone().and_then(Result::err);
    let matrices = eye.matrices(rect.size());
    let draw = CallbackFn::new(move |_, painter| {
        let mut renderer = renderer.lock();
        if let Err(cause) = renderer.draw(painter.gl(), &meshes, matrices, shows_coverage) {
            renderer.program = Some(Err(cause));
        }
    });
    painter.add(PaintCallback { rect, callback: Arc::new(draw) });
    failure
}

impl Renderer {
    fn draw(
        &mut self,
        gl: &glow::Context,
        meshes: &[Arc<Mesh>],
        matrices: [nalgebra::Matrix4<f32>; 2],
        shows_coverage: bool,
    ) -> Result<(), String> {
        let program = self.program.get_or_insert_with(|| compile(gl)).clone()?;
        let mut unused = std::mem::take(&mut self.uploaded);
        for mesh in meshes {
            let address = Arc::as_ptr(mesh) as usize;
            self.uploaded
                .insert(address, unused.remove(&address).map_or_else(|| upload(gl, mesh), Ok)?);
        }
        // SAFETY: egui has made its context current, every handle is of that context, and each array holds
        // its mesh's triangles. egui restores the state that it needs.
        unsafe {
            for Uploaded { array, buffers, .. } in unused.into_values() {
                gl.delete_vertex_array(array);
                buffers.into_iter().for_each(|buffer| gl.delete_buffer(buffer));
            }
            gl.use_program(Some(program));
            for (name, matrix) in ["eye_from_world", "clip_from_eye"].into_iter().zip(matrices) {
                gl.uniform_matrix_4_f32_slice(
                    gl.get_uniform_location(program, name).as_ref(),
                    false,
                    matrix.as_slice(),
                );
            }
            let covered_share = if shows_coverage { WELL_COVERED_FRAMES / 255.0 } else { 0.0 };
            gl.uniform_1_f32(
                gl.get_uniform_location(program, "covered_share").as_ref(),
                covered_share,
            );
            gl.enable(glow::DEPTH_TEST);
            gl.enable(glow::CULL_FACE);
            gl.clear(glow::DEPTH_BUFFER_BIT);
            for own in
                meshes.iter().filter_map(|mesh| self.uploaded.get(&(Arc::as_ptr(mesh) as usize)))
            {
                gl.bind_vertex_array(Some(own.array));
                gl.draw_elements(
                    glow::TRIANGLES,
                    3 * own.mesh.triangles.len() as i32,
                    glow::UNSIGNED_INT,
                    0,
                );
            }
            gl.bind_vertex_array(None);
        }
        Ok(())
    }
}

fn compile(gl: &glow::Context) -> Result<glow::Program, String> {
    let version = ShaderVersion::get(gl);
    if !version.is_new_shader_interface() {
        return Err("it takes OpenGL 3.1 or OpenGL ES 3".into());
    }
    let precision = if version.is_embedded() { "precision highp float;" } else { "" };
    // SAFETY: the context is current, and every handle is made here.
    unsafe {
        let program = gl.create_program()?;
        for (kind, text) in
            [(glow::VERTEX_SHADER, VERTEX_SHADER), (glow::FRAGMENT_SHADER, FRAGMENT_SHADER)]
        {
            let shader = gl.create_shader(kind)?;
            gl.shader_source(
                shader,
                &format!("{}{precision}{text}", version.version_declaration()),
            );
            gl.compile_shader(shader);
            gl.attach_shader(program, shader);
            gl.delete_shader(shader);
        }
        (0..)
            .zip(ATTRIBUTES)
            .for_each(|(index, (name, ..))| gl.bind_attrib_location(program, index, name));
        gl.link_program(program);
        if gl.get_program_link_status(program) {
            Ok(program)
        } else {
            Err(gl.get_program_info_log(program))
        }
    }
}

fn upload(gl: &glow::Context, mesh: &Arc<Mesh>) -> Result<Uploaded, String> {
    // SAFETY: the context is current, every handle is made here, and the attributes lie within a vertex.
    unsafe {
        let (array, buffers) =
            (gl.create_vertex_array()?, [gl.create_buffer()?, gl.create_buffer()?]);
        gl.bind_vertex_array(Some(array));
        let contents = [
            (glow::ARRAY_BUFFER, bytemuck::cast_slice(&mesh.vertices)),
            (glow::ELEMENT_ARRAY_BUFFER, bytemuck::cast_slice(&mesh.triangles)),
        ];
        for (buffer, (target, bytes)) in buffers.into_iter().zip(contents) {
            gl.bind_buffer(target, Some(buffer));
            gl.buffer_data_u8_slice(target, bytes, glow::STATIC_DRAW);
        }
        for (index, (_, len, kind, offset)) in (0..).zip(ATTRIBUTES) {
            gl.enable_vertex_attrib_array(index);
            gl.vertex_attrib_pointer_f32(
                index,
                len,
                kind,
                true,
                size_of::<ShadedVertex>() as i32,
                offset as i32,
            );
        }
        Ok(Uploaded { mesh: mesh.clone(), array, buffers })
    }
}
