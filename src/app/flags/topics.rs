//! `--colour-topic` and `--depth-topic`.

use bundleflow::source::Topics;

#[derive(clap::Args)]
pub struct TopicFlags {
    /// The topic of the colour images; `bundleflow info` lists them [default: by content]
    #[arg(long, alias = "color-topic", value_name = "TOPIC", help_heading = "Bags")]
    colour_topic: Option<String>,
    /// The topic of the depth images [default: by content, aligned depth first]
    #[arg(long, value_name = "TOPIC", help_heading = "Bags")]
    depth_topic: Option<String>,
}

impl TopicFlags {
    pub fn topics(&self) -> Topics {
        Topics::default()
            .with_colour(self.colour_topic.clone())
            .with_depth(self.depth_topic.clone())
    }
}
