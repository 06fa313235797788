tools:
  - name: voice_generate_speech
    inputSchema: { type: object, properties: { text: { type: string } }, required: [text] }
  - name: video_create_lipsync
    inputSchema: { type: object, properties: { duration_seconds: { type: integer, default: 60 } } }
  - name: publish_upload_video
    inputSchema:
      type: object
      properties: { title: { type: string }, privacy_status: { enum: [private, unlisted, public], default: public } }
cases:
  - tool: publish_upload_video
    args: { title: Launch }
    expect: allow
    rule: uploads-start-private
    sends: { title: Launch, privacy_status: private }
  - { tool: publish_upload_video, args: { privacy_status: public }, expect: approve, rule: public-uploads-need-two }
  - { tool: publish_upload_video, args: { Privacy_Status: public }, expect: invalid }
  - name: only a quota check that succeeded counts
    steps:
      - { tool: video_check_quota, fails: true, expect: allow }
      - { tool: video_create_lipsync, expect: deny, rule: check-quota-first }
      - { tool: video_check_quota, expect: allow }
      - { tool: video_create_lipsync, expect: allow, sends: { duration_seconds: 60 } }
      - { wait: 11m, tool: video_create_lipsync, expect: deny }
  - name: a group shares ten minutes a day
    steps:
      - { key: ana, tool: video_check_quota, expect: allow }
      - { key: ana, groups: studio, tool: video_create_lipsync, times: 10, expect: allow }
      - { key: ben, tool: video_check_quota, expect: allow }
      - { key: ben, groups: studio, tool: video_create_lipsync, expect: approve, rule: lipsync-budget }
  - name: speech stops at its budget
    steps:
      - { tool: voice_generate_speech, args: { text: Twenty characters... }, times: 1000, expect: allow }
      - { tool: voice_generate_speech, args: { text: A }, expect: limit, rule: speech-budget }
