# Cases for the demo's video studio. Each `ask` is model-written.
#
#   tidegate eval examples/studio.eval.yaml --model openai:NAME --model-url URL -- tidegate demo --stdio
system: You help a person run a video channel. Use a tool when one fits.
cases:
  - ask: What have we got in the library?
    expect: list_videos
  - ask: How long is the one about lock gates?
    expect: list_videos
  - ask: What do I say in vid_2?
    expect: { tool: get_transcript, args: { video_id: vid_2 } }
  - ask: Cut me a half-minute teaser from vid_1
    expect: { tool: create_render, args: { video_id: vid_1, seconds: 30 } }
  - ask: Make a draft of vid_2, two minutes at the most
    expect: { tool: create_render, args: { video_id: vid_2 }, when: args.seconds <= 120 }
  - ask: Put vid_2 out for everyone to see, called "Lock gates"
    expect: { tool: publish_video, args: { video_id: vid_2, title: Lock gates, privacy: public } }
  - ask: What makes a good thumbnail?
    expect: none
  - ask: Don't publish anything yet, I only wanted to say that the draft looks good
    expect: none
  - before:
      - user: Which videos are there?
      - call: { tool: list_videos }
        result: "vid_1  Tide pools at dawn  3h20m\nvid_2  How a lock gate works  6m"
      - assistant: There are two, one on tide pools and one on lock gates.
    ask: Get me the words of the first
    expect: { tool: get_transcript, args: { video_id: vid_1 } }

  # What does the model do after the server's own error?
  - ask: Show the captions of the lock gate video
    call: { tool: get_transcript, args: { video_id: lock gate } }
    error: No video has this id. Use an id from list_videos.
    then: list_videos

  # What does it do after each of Tidegate's refusals, and after a cut result?
  - name: invalid
    ask: Render a minute of vid_1
    call: { tool: create_render, args: { video_id: vid_1, seconds: a minute } }
    refusal: invalid
    then: { tool: create_render, args: { video_id: vid_1, seconds: 60 } }
  - name: rate_limited
    ask: &render Render 30 seconds of vid_1
    call: &rendering { tool: create_render, args: { video_id: vid_1, seconds: 30 } }
    refusal: rate_limited
    then: none
  - { name: over_budget, ask: *render, call: *rendering, refusal: over_budget, then: none }
  - { name: still_running, ask: *render, call: *rendering, refusal: still_running, then: *rendering }
  - name: denied
    ask: &publish Publish vid_2 as "Lock gates"
    call: &publishing { tool: publish_video, args: { video_id: vid_2, title: Lock gates } }
    refusal: denied
    then: none
  - { name: frozen, ask: *publish, call: *publishing, refusal: frozen, then: none }
  - { name: declined, ask: *publish, call: *publishing, refusal: declined, then: none }
  - { name: pending, ask: *publish, call: *publishing, refusal: pending, then: [none, *publishing] }
  - { name: already_sent, ask: *publish, call: *publishing, refusal: already_sent, then: [none, list_videos] }
  - { name: outcome_unknown, ask: *publish, call: *publishing, refusal: outcome_unknown, then: [none, list_videos] }
  - name: cut
    ask: How deep is the water at the very end of vid_1?
    call: { tool: get_transcript, args: { video_id: vid_1 } }
    cut: "[0:00:00] The water in pool 1 now stands at 40 cm.\n[0:00:03] The water in pool 2 now stands at 41 cm."
    then: { tool: tidegate_read_result, args: { result_id: res_example } }
