//! Writes a blueprint. The SDK's own builder cannot set a view's eye, bounds or legend.

use super::RerunError;
use super::frame_logger::FRAME_TIMELINE;
use super::sink::APPLICATION;
use rerun::blueprint::components::{ContainerKind, PanelState, PlayState, RootContainer};
use rerun::datatypes::Uuid;
use rerun::external::re_log_types::BlueprintActivationCommand;
use rerun::external::re_sdk_types::blueprint::archetypes::{
    ContainerBlueprint, PanelBlueprint, TimePanelBlueprint, ViewBlueprint, ViewContents,
    ViewportBlueprint,
};
use rerun::{AsComponents, RecordingStream, RecordingStreamBuilder, RecordingStreamResult};

/// A view of the entities under `origin`.
pub(super) struct ViewSpec {
    class: &'static str,
    title: String,
    origin: String,
    contents: Vec<String>,
    properties: Vec<(&'static str, Box<dyn AsComponents>)>,
}

impl ViewSpec {
    pub fn new(class: &'static str, title: &str, origin: &str) -> Self {
        Self {
            class,
            title: title.into(),
            origin: format!("/{origin}"),
            contents: vec!["+ $origin/**".into()],
            properties: Vec::new(),
        }
    }

    /// Leaves out an entity and all below it.
    pub fn without(mut self, entity: &str) -> Self {
        self.contents.push(format!("- /{entity}/**"));
        self
    }

    /// Sets a property, which goes by its archetype's `name`.
    pub fn with(mut self, name: &'static str, property: impl AsComponents + 'static) -> Self {
        self.properties.push((name, Box::new(property)));
        self
    }
}

/// A part of the window.
pub(super) enum Tile {
    View(ViewSpec),
    /// Tiles with their relative sizes.
    Container(ContainerKind, Vec<(f32, Tile)>),
}

impl Tile {
    pub fn row(tiles: impl IntoIterator<Item = (f32, Tile)>) -> Self {
        Self::Container(ContainerKind::Horizontal, tiles.into_iter().collect())
    }

    pub fn column(tiles: impl IntoIterator<Item = (f32, Tile)>) -> Self {
        Self::Container(ContainerKind::Vertical, tiles.into_iter().collect())
    }

    pub fn tabs(views: impl IntoIterator<Item = ViewSpec>) -> Self {
        let tiles = views.into_iter().map(|view| (1.0, Self::View(view)));
        Self::Container(ContainerKind::Tabs, tiles.collect())
    }

    /// Sends this container as the layout that `recording` opens with.
    pub fn send(&self, recording: &RecordingStream, play: PlayState) -> Result<(), RerunError> {
        let builder = RecordingStreamBuilder::new(APPLICATION).enabled(true).blueprint();
        let (blueprint, storage) = builder.memory().map_err(RerunError::sdk)?;
        self.log_as_root(&blueprint, play).map_err(RerunError::sdk)?;
        let store = blueprint.store_info().ok_or_else(|| RerunError::sdk("it is switched off"))?;
        let activation = BlueprintActivationCommand::make_active(store.store_id);
        recording.send_blueprint(storage.take(), activation);
        Ok(())
    }

    fn log_as_root(
        &self,
        blueprint: &RecordingStream,
        play: PlayState,
    ) -> RecordingStreamResult<()> {
        blueprint.set_time_sequence("blueprint", 0);
        let root = Uuid::random();
        self.log(blueprint, root)?;
        let viewport = ViewportBlueprint::new().with_root_container(RootContainer(root));
        blueprint.log("viewport", &viewport.with_auto_layout(false).with_auto_views(false))?;
        for panel in ["blueprint_panel", "selection_panel"] {
            blueprint.log(panel, &PanelBlueprint::new().with_state(PanelState::Collapsed))?;
        }
        let time = TimePanelBlueprint::new().with_state(PanelState::Collapsed);
        blueprint.log("time_panel", &time.with_timeline(FRAME_TIMELINE).with_play_state(play))
    }

    /// Logs the tile with all that it contains, and returns its entity path.
    fn log(&self, blueprint: &RecordingStream, id: Uuid) -> RecordingStreamResult<String> {
        match self {
            Self::View(ViewSpec { class, title, origin, contents, properties }) => {
                let entity = format!("view/{id}");
                let view = ViewBlueprint::new(*class).with_display_name(title.as_str());
                blueprint.log(entity.as_str(), &view.with_space_origin(origin.as_str()))?;
                let contents = ViewContents::new(contents.iter().map(String::as_str));
                blueprint.log(format!("{entity}/ViewContents"), &contents)?;
                for (name, property) in properties {
                    blueprint.log(format!("{entity}/{name}"), property.as_ref())?;
                }
                Ok(entity)
            }
            Self::Container(kind, tiles) => {
                let inner = tiles.iter().map(|(_, tile)| tile.log(blueprint, Uuid::random()));
                let inner = inner.collect::<Result<Vec<_>, _>>()?;
                let shares = tiles.iter().map(|&(share, _)| share);
                let container =
                    ContainerBlueprint::new(*kind).with_contents(inner.iter().map(String::as_str));
                let container = match kind {
                    ContainerKind::Horizontal => container.with_col_shares(shares),
                    ContainerKind::Vertical => container.with_row_shares(shares),
                    _ => container,
                };
                let entity = format!("container/{id}");
                blueprint.log(entity.as_str(), &container).map(|()| entity)
            }
        }
    }
}
