# An agent that makes videos with paid tools and publishes them. Copy this file, and name it under `include`.
classify:
  read: [video_check_quota]
  write: [video_create_lipsync, voice_generate_speech]
rules:
  - name: speech-budget
    tools: [voice_generate_speech]
    budget: { sum: size(args.text), max: 20000, window: 24h, per: key }
    message: Speech is paid for by the character.

  - name: lipsync-budget
    tools: [video_create_lipsync]
    budget: { sum: args.duration_seconds, max: 600, window: 24h, per: group, over: approve }
    concurrent: 2

  # A render is slow and paid for, so a retry collects the first one's result.
  - name: check-quota-first
    tools: [video_create_lipsync]
    after: { tool: video_check_quota, within: 10m }
    dedupe: 10m
    detach_after: 45s

  # The server's own default is public.
  - name: uploads-start-private
    tools: [publish_upload_*]
    defaults: { privacy_status: private }
    when: args.privacy_status == "private"
    action: allow

  - name: public-uploads-need-two
    tools: [publish_upload_*]
    when: args.privacy_status != "private"
    action: approve
    approvers: { group: editors, count: 2 }
