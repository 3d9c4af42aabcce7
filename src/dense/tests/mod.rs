mod ball;
mod live;
