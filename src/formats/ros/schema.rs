//! The message definitions that a recording carries, so that any tool can decode it.

use serde::Serialize;

/// A ROS 2 message that can be written.
pub trait Message: Serialize {
    const SCHEMA: Schema;
}

/// The definition of a message type.
#[derive(Clone, Copy)]
pub struct Schema {
    /// The package and the type, such as `sensor_msgs/Image`.
    pub name: &'static str,
    /// The text of its `.msg` file.
    pub fields: &'static str,
    /// The message types that `fields` names.
    pub uses: &'static [Schema],
}

impl Schema {
    /// The type's name in ROS 2, such as `sensor_msgs/msg/Image`.
    pub fn ros2_name(&self) -> String {
        self.name.replacen('/', "/msg/", 1)
    }

    /// The definition in MCAP's `ros2msg` encoding: its own fields, then every type that it needs.
    pub fn ros2msg(&self) -> String {
        let mut dependencies = Vec::new();
        self.collect_dependencies(&mut dependencies);
        let separator = "=".repeat(80);
        let mut text = format!("{}\n", self.fields);
        for Self { name, fields, .. } in dependencies.iter().rev() {
            text += &format!("{separator}\nMSG: {name}\n{fields}\n");
        }
        text
    }

    /// Appends each dependency once, after its own dependencies.
    fn collect_dependencies(&self, found: &mut Vec<Self>) {
        for used in self.uses {
            if found.iter().all(|known| known.name != used.name) {
                used.collect_dependencies(found);
                found.push(*used);
            }
        }
    }
}
