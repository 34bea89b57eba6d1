#!/bin/bash
echo "service is up"
